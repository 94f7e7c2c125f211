"""Takes URIs apart, so that their credentials go to the filesystem and nowhere else."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode

# A secret key may hold a bare "/", which `urlsplit` would take for the start of the path.
_URI = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]*)://"
    r"(?:(?P<login>[^/:@]*(?::.*?)?)@(?![^/]*@))?"
    r"(?P<path>.*?)(?:\?(?P<query>[a-z_]+=.*))?",
    re.S,
)
_PUBLIC_SETTINGS = ("endpoint_override", "region", "scheme")


class Uri(NamedTuple):
    scheme: str
    login: str
    path: str
    query: str

    @property
    def settings(self) -> dict[str, str]:
        """A "+" stays one: tokens hold them."""
        return dict(parse_qsl(self.query.replace("+", "%2B")))

    @property
    def public_query(self) -> str:
        """The settings that say where the store is, with a leading "?"; empty if there are none."""
        public = {key: value for key, value in self.settings.items() if key in _PUBLIC_SETTINGS}
        return f"?{urlencode(public, safe=':/')}" if public else ""

    def scrubbed(self, message: str) -> str:
        """`message` without this URI's credentials."""
        private = [value for key, value in self.settings.items() if key not in _PUBLIC_SETTINGS]
        secrets = [self.query if private else "", *self.login.split(":"), *private]
        for secret in filter(None, [*secrets, *map(unquote, secrets)]):
            message = message.replace(secret, "***")
        return message

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.path}"


def is_uri(text: str) -> bool:
    return bool(_URI.fullmatch(text))


def split_uri(text: str) -> Uri:
    match = _URI.fullmatch(text)
    assert match
    return Uri(**match.groupdict(""))
