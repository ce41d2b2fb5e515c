from inproc_queue.integrations.gunicorn import install

wsgi_app = "mysite.wsgi"
workers = 2

install("inproc_queue.integrations.django:jobs")
