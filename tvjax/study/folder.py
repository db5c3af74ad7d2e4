"""A study's finished seeds on disk, one file each, all made with the same settings."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from tvjax._core.files import PathLike, clear_drafts, replacing
from tvjax.study.identity import changes
from tvjax.study.trial import Trial


def stored_seeds(folder: Path) -> list[int]:
    """The seeds N for which the folder has a file `seed-N.npz`, in order."""
    names = (file.stem.removeprefix("seed-") for file in folder.glob("seed-*.npz"))
    return sorted(int(name) for name in names if name.isdecimal())


def load_seed(folder: Path, seed: int) -> Trial:
    """A stored seed, whatever study made it."""
    with _file(folder, seed).open("rb") as file:
        return Trial.read(file)


def _file(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}.npz"


class Folder:
    """The folder of a running study, which refuses to mix its seeds with another study's.

    Args:
        path: The directory. It need not exist yet.
        settings_of: Gives the running study's settings for any seed, to compare with stored ones.
    """

    def __init__(self, path: PathLike, settings_of: Callable[[int], dict[str, str]]) -> None:
        self.path, self._settings_of, self._is_ours = Path(path), settings_of, False

    def open(self) -> list[int]:
        """Make the directory, clear what killed writers left there, and return its seeds."""
        self.path.mkdir(parents=True, exist_ok=True)
        clear_drafts(self.path)
        return stored_seeds(self.path)

    def load(self, seed: int) -> Trial:
        """A stored seed. Raises `ValueError` if it was made by another study."""
        trial = load_seed(self.path, seed)
        if trial.settings is None:
            raise ValueError(
                f"{self.path} holds a study of format 1, whose settings cannot be checked; "
                "Comparison.load opens it, and a new study needs another folder"
            )
        if changed := changes(trial.settings, self._settings_of(seed)):
            raise ValueError(
                f"{self.path} holds a study made with other settings or data (changed: "
                f"{', '.join(changed)}); choose another folder, or delete this one"
            )
        self._is_ours = True
        return trial

    def check(self) -> None:
        """Test the folder by one of its seeds, unless it is empty or one has passed already."""
        if not self._is_ours and (seeds := stored_seeds(self.path)):
            self.load(seeds[-1])

    def save(self, trial: Trial) -> None:
        """Store a seed. Raises `ValueError` if another study has begun to fill the folder."""
        path = _file(self.path, trial.seed)
        # Of two studies that both found the folder empty, the second to get here is refused.
        with FileLock(self.path / ".lock"):
            if path.exists():
                self.load(trial.seed)
                return
            self.check()
            with replacing(path) as file:
                trial.write(file)
            self._is_ours = True
