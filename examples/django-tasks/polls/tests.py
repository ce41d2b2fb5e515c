from django.test import TestCase

from inproc_queue.integrations.django import jobs
from inproc_queue.testing import isolated

from .tasks import count_votes


class VoteTest(TestCase):
    def test_a_vote_is_counted(self):
        queue = self.enterContext(isolated(jobs))
        with self.captureOnCommitCallbacks(execute=True):
            self.client.post("/votes/tea")
        job = queue.assert_enqueued(count_votes, "tea")
        self.assertEqual(queue.finish(job), 1)
