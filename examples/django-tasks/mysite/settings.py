from pathlib import Path

BASE_DIR = Path(__file__).resolve().parent.parent
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "polls.views"
TIME_ZONE = "Europe/Helsinki"
INSTALLED_APPS = ["inproc_queue.integrations.django", "polls"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "site.db"}}

TASKS = {
    "default": {
        "BACKEND": "inproc_queue.integrations.django.Backend",
        "OPTIONS": {
            "tasks": {
                "polls.tasks.count_votes": {"retries": 3, "concurrency": 2},
                "polls.tasks.clear_votes": {"cron": "0 4 * * *"},
            },
        },
    },
}
