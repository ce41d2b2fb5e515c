from inproc_queue.integrations.gunicorn import install

wsgi_app = "myapp:app"
workers = 2

# Jobs get 25 s to finish, gunicorn kills its workers at 30 s, and systemd or Docker kills gunicorn at 35 s.
graceful_timeout = 30
install("myapp:jobs", mode="async", threads=8, shutdown_timeout=25)
