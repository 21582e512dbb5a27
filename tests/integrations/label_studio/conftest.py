from tests.browser import browser  # noqa: F401
from tests.integrations.label_studio.reviewing import review, team_logins  # noqa: F401
from tests.integrations.label_studio.servers import (  # noqa: F401
    installation,
    label_studio,
    stock_label_studio,
)
