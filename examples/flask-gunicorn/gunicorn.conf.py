from inproc_queue.integrations.gunicorn import install

wsgi_app = "signup:create_app()"
workers = 2

install("signup:jobs")
