from inproc_queue.integrations.gunicorn import install

install("tests.flow.app:served()")
control_socket_disable = True
