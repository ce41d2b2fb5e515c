from inproc_queue.signature import Signature

SIZE_LIMIT = 1 << 20


def make_echo(annotation):
    def echo(value):
        return value

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return echo


def make_signature(annotation):
    return Signature("echo", make_echo(annotation))


def store_argument(annotation, value):
    return make_signature(annotation).encode([value], {}, SIZE_LIMIT)


def load_argument(annotation, text):
    (value,), _ = make_signature(annotation).decode(text)
    return value


def round_trip(annotation, value):
    """Return `value` as a positional argument, a keyword argument and a result arrive in another process."""
    sender, receiver = make_signature(annotation), make_signature(annotation)
    _, kwargs = receiver.decode(sender.encode([], {"value": value}, SIZE_LIMIT))
    result = receiver.result.decode(sender.result.encode(value, SIZE_LIMIT).decode())
    return [load_argument(annotation, store_argument(annotation, value)), kwargs["value"], result]
