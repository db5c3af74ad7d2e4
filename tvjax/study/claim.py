"""A call's right to write in its folder: all that is there must be of the same study or sweep."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from tvjax._core.files import PathLike
from tvjax.study.folder import Folder
from tvjax.study.processes import agreed, together


class Claim:
    """Guards the folder of one call of `compare` or `sweep`, with the studies in its subfolders.

    Attributes:
        root: The folder, or `None` if nothing is stored.
        token: Text that all the processes of this call share, and no other call has.
    """

    def __init__(self, root: PathLike | None) -> None:
        self.root = None if root is None else Path(root)
        self.token = agreed(uuid.uuid4().hex)
        self._folders: Callable[[], Iterable[Folder]] = list
        self._has_written = False

    def check(self, folders: Callable[[], Iterable[Folder]]) -> None:
        """Check every stored seed, and write nothing. A refusal stops all processes at once.

        Args:
            folders: Lists the studies in the root, as they are when it is called.
        """

        def check_share() -> None:
            for folder in folders():
                folder.check_share()

        together(check_share)
        self._folders = folders

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """The lock for one save. Of two calls that passed `check`, the second here is refused."""
        assert self.root is not None
        with FileLock(self.root / ".lock"):
            if not self._has_written:  # After that, it is the others that will find this call's.
                for folder in self._folders():
                    folder.check_newcomers()
            yield
            self._has_written = True
