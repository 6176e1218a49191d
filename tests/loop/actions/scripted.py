"""Has a host's model make one call."""

from flask_agora.testing import ScriptedModel, call, use_model


def ask_for(host, tool, /, **arguments):
    """The answer to a chat in a new thread, in which the model calls `tool`."""
    use_model(host.app, ScriptedModel([call(tool, **arguments), "Done.", "Done."]))
    return host.user().chat()
