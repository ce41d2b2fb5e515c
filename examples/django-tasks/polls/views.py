from django.db import transaction
from django.http import Http404, JsonResponse
from django.tasks import TaskResultStatus
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
from django.urls import path
from django.views.decorators.http import require_POST

from .models import Vote
from .tasks import count_votes


@require_POST
@transaction.atomic
def vote(request, choice):
    result = count_votes.enqueue(choice)  # It waits for the commit, so it counts the vote below.
    Vote.objects.create(choice=choice)
    return JsonResponse({"status": f"/counts/{result.id}"}, status=202)


def count(request, result_id):
    try:
        result = count_votes.get_result(result_id)
    except (TaskResultDoesNotExist, TaskResultMismatch):
        raise Http404 from None
    votes = result.return_value if result.status == TaskResultStatus.SUCCESSFUL else None
    return JsonResponse({"status": result.status, "votes": votes})


urlpatterns = [path("votes/<slug:choice>", vote), path("counts/<result_id>", count)]
