from inproc_queue import JobQueue

jobs = JobQueue()
