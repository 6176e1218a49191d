"""Files that a user sends with a message."""

from flask_agora.features import Feature, always
from flask_agora.features.attachments.routes import routes
from flask_agora.features.attachments.settings import AttachmentSettings
from flask_agora.features.attachments.tables import attachment_uses, attachments, blobs

feature = Feature(
    __package__,
    settings=AttachmentSettings,
    tables=[attachments, attachment_uses, blobs],
    routes=routes,
    plugins={"plugin:Attachments": always},
)
