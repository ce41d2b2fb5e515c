services:
  web:
    build: .
    command: gunicorn --config gunicorn.conf.py --bind 0.0.0.0:8000
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      INPROC_QUEUE_URL: /data/queue.db
    volumes:
      # The whole folder, on a local disk: SQLite's log and the queue's lock files lie beside the database.
      - queue:/data
    # Reaps a fork supervisor that has outlived the web worker that started it.
    init: true
    # Longer than gunicorn's graceful_timeout. Docker's default is 10 s.
    stop_grace_period: 35s
    restart: unless-stopped

volumes:
  queue:
