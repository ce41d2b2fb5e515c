services:
  web:
    build: .
    command: uvicorn myapp:app --host 0.0.0.0 --workers 2 --timeout-graceful-shutdown 25
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      INPROC_QUEUE_URL: /data/queue.db
    volumes:
      # The whole folder, on a local disk: SQLite's log and the queue's lock files lie beside the database.
      - queue:/data
    # Reaps a fork supervisor that has outlived the web worker that started it.
    init: true
    # Longer than shutdown_timeout and --timeout-graceful-shutdown. Docker's default is 10 s.
    stop_grace_period: 35s
    restart: unless-stopped

volumes:
  queue:
