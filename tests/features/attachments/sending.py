"""Upload as a client does, and see what the model got."""

import io


def upload(user, name, data, media_type="application/octet-stream", expect=201):
    response = user.post("/attachments", data={"file": (io.BytesIO(data), name, media_type)})
    assert response.status_code == expect, response.text
    return response.json


def sent(model):
    """The blocks of all the user's messages in the last request."""
    messages = model.requests[-1]["messages"]
    return [block for each in messages if each["role"] == "user" for block in each["content"]]
