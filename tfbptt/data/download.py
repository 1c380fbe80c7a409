"""Public files: downloaded once into a cache, and checked wherever they come from."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from tfbptt.core.errors import UserError
from tfbptt.core.records import sha256
from tfbptt.data.source import existing_file


class PublicFile(NamedTuple):
    name: str
    url: str
    sha256: str

    def fetch(self, path: str | None) -> Path:
        """The file at `path`, or without one the cached or downloaded copy."""
        if path is None:
            return self._download()
        file = existing_file(path)
        if (found := sha256(file)) != self.sha256:
            raise UserError(
                f"{file} is not the published {self.name}: its sha256 checksum is {found}, not "
                f"{self.sha256}. Get it unchanged from {self.url}, or read your own file with "
                "data=table, data=text or data=pianoroll."
            )
        return file

    def _download(self) -> Path:
        import pooch  # slow to import, and seldom needed

        cache = Path(os.environ.get("TFBPTT_DATA") or pooch.os_cache("tfbptt") / "data")
        if not (cache / self.name).exists():
            print(f"Downloading {self.name} to {cache}", file=sys.stderr)
        pooch.get_logger().setLevel("WARNING")
        mend = f"Get it from {self.url} and pass data.path=FILE."
        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", self.name, cache))
        except OSError as error:  # the network's errors are OSErrors too
            cause = error.strerror or f"no network, or the server refused ({type(error).__name__})"
            raise UserError(f"Cannot download {self.name}: {cause}. {mend}") from None
        except ValueError:
            raise UserError(
                f"The download of {self.name} has the wrong sha256 checksum, and was not kept. "
                f"{mend}"
            ) from None
