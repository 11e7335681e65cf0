"""Checkpoints to and from the Hugging Face Hub. The client is slow to import, so this is imported late."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from tensegra.errors import InputError
from tensegra.runs.checkpoint_config import MAX_BYTES, is_config, read_config
from tensegra.runs.checkpoint_files import CONFIG, WEIGHTS, replaceable

_PATIENCE_SECONDS = 5
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def download(
    repo_id: str, revision: str | None, token: str | bool | None, cache_dir: str | Path | None, local_files_only: bool
) -> Path:
    """The folder in the Hub's cache that holds both files of one commit. With no connection, the cache alone serves."""
    neither = f"checkpoint {repo_id} does not exist as a folder, and"
    unreachable = "local_files_only is set" if local_files_only else None
    try:
        with _explained(repo_id, revision, neither):
            unreachable = unreachable or _probe(repo_id, revision, token)
            fetch = partial(hf_hub_download, repo_id, token=token, cache_dir=cache_dir, library_name="tensegra")
            config = Path(fetch(CONFIG, revision=revision, local_files_only=bool(unreachable)))
            # Before the weights, which in another library's repository may be gigabytes.
            if not is_config(config.read_bytes()):
                raise InputError(f"Hub repository {repo_id} is no Tensegra checkpoint: its {CONFIG} is another kind")
            read_config(config)
            # A snapshot's folder is named by its commit. The branch may have moved on by now.
            fetch(WEIGHTS, revision=config.parent.name, local_files_only=bool(unreachable))
    except errors.LocalEntryNotFoundError as error:
        cause = unreachable or f"the download failed ({error.__cause__ or error})"
        raise InputError(f"{neither} the Hub cache has no {repo_id}@{revision or 'main'}; {cause}") from None
    return config.parent


def upload(
    repo_id: str,
    files: Callable[[str], Mapping[str, bytes]],
    *,
    revision: str | None,
    private: bool | None,
    token: str | bool | None,
    message: str,
) -> str:
    """Commit `files(full repository id)` together, making the repository and branch if need be. Gives the hash."""
    api = HfApi(token=token, library_name="tensegra")
    with _explained(repo_id, revision, f"cannot push to {repo_id}:"):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if revision is not None and not api.revision_exists(repo_id, revision):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        head = api.model_info(repo_id, revision=revision)
        if private and not head.private:
            raise InputError(f"{repo_id} exists and is public, so nothing was pushed; make it private on the Hub first")
        names = {file.rfilename for file in head.siblings or ()}

        def held(name: str) -> bytes | None:
            if name not in names or name == WEIGHTS:
                return b"" if name in names else None
            return Path(api.hf_hub_download(repo_id, name, revision=head.sha)).read_bytes()

        allowed = replaceable(files(repo_id), held, f"Hub repository {repo_id}")
        operations = [CommitOperationAdd(name, content) for name, content in allowed.items()]
        commit = api.create_commit(
            repo_id, operations, commit_message=message, revision=revision, parent_commit=head.sha
        )
    return commit.oid


def _probe(repo_id: str, revision: str | None, token: str | bool | None) -> str | None:
    """Why the Hub cannot be asked, if it cannot. A download would retry for many seconds, and this asks once."""
    try:
        config = get_hf_file_metadata(hf_hub_url(repo_id, CONFIG, revision=revision), token, _PATIENCE_SECONDS)
    except errors.OfflineModeIsEnabled:
        return "HF_HUB_OFFLINE is set"
    except httpx.TransportError as error:
        return f"the Hub cannot be reached ({error})"
    except errors.HfHubHTTPError as error:
        if error.response.status_code < 500 and error.response.status_code != 429:
            raise
        return f"the Hub is not answering (status {error.response.status_code})"
    if (config.size or 0) > MAX_BYTES:
        raise InputError(f"Hub repository {repo_id} is no Tensegra checkpoint: its {CONFIG} has {config.size:,} bytes")
    return None


@contextmanager
def _explained(repo_id: str, revision: str | None, lead: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(f"Hub repository {repo_id} is gated: ask for access on its page, then {_LOG_IN}") from None
    except errors.RepositoryNotFoundError:
        raise InputError(f"{lead} the Hub shows no repository of that name; if it is private, {_LOG_IN}") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"Hub repository {repo_id} has no branch, tag or commit {revision!r}") from None
    except errors.RemoteEntryNotFoundError as error:
        missing = error.response.url.path.rpartition("/")[2]
        raise InputError(f"Hub repository {repo_id} is no Tensegra checkpoint: it has no {missing}") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        advice = f"; it needs a token with the right to do this: {_LOG_IN}" if status in (401, 403) else ""
        raise InputError(f"{lead} the Hub answered {status} ({error.server_message or 'no reason'}){advice}") from None
    except (errors.OfflineModeIsEnabled, httpx.TransportError) as error:
        raise InputError(f"{lead} the Hub cannot be reached ({error})") from None
    except (errors.HFValidationError, errors.LocalTokenNotFoundError) as error:
        raise InputError(f"{lead} {error}") from None
