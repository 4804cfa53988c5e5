"""A repo on the Hugging Face hub, or its downloaded copy when the hub is out of reach."""

import logging
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import errors

from genai_serving.core.errors import ModelError

log = logging.getLogger(__name__)


class HubRepo:
    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self._offline = False
        try:
            listing = huggingface_hub.model_info(name, revision=revision, timeout=20).siblings or []
            self.files = [PurePosixPath(entry.rfilename) for entry in listing]
        except errors.RevisionNotFoundError:
            raise ModelError(f"{name} has no revision {revision!r}") from None
        except Exception as error:
            self.files, self._offline = self._downloaded_files(), True
            if not self.files:
                raise ModelError(
                    f"{name} is not a folder, and the hub does not give it ({_reason(error)}). "
                    "Check the name; a private or gated repo needs HF_TOKEN"
                ) from None
            log.warning("The hub does not give %s (%s); using the downloaded copy", name, _reason(error))

    def download(self, files: list[PurePosixPath]) -> Path:
        """The local folder that holds the last of `files`."""
        for file in files:
            try:
                path = huggingface_hub.hf_hub_download(
                    self._name, str(file), revision=self._revision, local_files_only=self._offline
                )
            except errors.GatedRepoError:
                raise ModelError(
                    f"{self._name} is gated: accept its terms on the hub, and set HF_TOKEN to your token"
                ) from None
            except Exception as error:
                raise ModelError(f"cannot download {file} from {self._name}: {_reason(error)}") from None
        return Path(path).parent

    def _downloaded_files(self) -> list[PurePosixPath]:
        try:
            snapshot = huggingface_hub.snapshot_download(
                self._name, revision=self._revision, local_files_only=True, allow_patterns=[]
            )
        except (OSError, ValueError):
            return []
        return [
            PurePosixPath(file.relative_to(snapshot)) for file in Path(snapshot).rglob("*") if file.is_file()
        ]


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
