from django.tasks import task

from .models import Vote


@task
def count_votes(choice):
    return Vote.objects.filter(choice=choice).count()


@task
async def clear_votes():
    await Vote.objects.all().adelete()
