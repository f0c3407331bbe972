"""Giving a new file the owner and permissions of the one that it replaces, or refusing to."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from eigenstream.errors import InputError
from eigenstream.io.location import Location

_ACLS = {"system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl"}


def require_replaceable(target: Location) -> None:
    """Refuse what a rename would override: a read-only mode, or other names of the same file."""
    if not (target.is_local and target.exists()):
        return
    status = Path(target.path).stat()
    # The mode counts for root too, whom `access` lets write anything.
    if not (status.st_mode & 0o222 and os.access(target.path, os.W_OK)):
        raise InputError(
            f"{target.name} is read-only. Make it writable (chmod u+w), or write to another path."
        )
    if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
        raise InputError(
            f"{target.name} has another hard link, which would keep the old content. Remove the "
            "other link, or write to a copy or to another path."
        )


def copy_permissions(target: Location, new: Path) -> None:
    """Give a file or folder the target's owner, group, ACL, extended attributes and mode."""
    old = Path(target.url)
    was, made = old.stat(), new.stat()
    try:
        shutil.copymode(old, new)
        names = _attribute_names(old)
        # The new one may have inherited an ACL from its folder.
        for name in (_attribute_names(new) & _ACLS) - names:
            os.removexattr(new, name)
        for name in names:
            try:
                os.setxattr(new, name, os.getxattr(old, name))
            except OSError:
                if name in _ACLS:
                    raise
        if (was.st_uid, was.st_gid) != (made.st_uid, made.st_gid):
            for path in (*new.rglob("*"), new):
                os.chown(path, was.st_uid, was.st_gid, follow_symlinks=False)
    except PermissionError as error:
        raise InputError(
            f"{target.name} has an owner, group or ACL that this user cannot give to its "
            "replacement. Run this as its owner, or write to a copy or to another path."
        ) from error


def _attribute_names(path: Path) -> set[str]:
    """Return the names of the extended attributes, which Python can list only on Linux."""
    with suppress(AttributeError, OSError):
        return set(os.listxattr(path))
    return set()
