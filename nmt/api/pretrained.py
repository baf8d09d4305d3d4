"""Find the model that a run starts from or learns from, and import it if it is a published one."""

import os
from pathlib import Path

from nmt.api.call import Call
from nmt.errors import NmtError
from nmt.model.folder import is_of_transformers, looks_like_hub_name
from nmt.storage.files import Location, content_hash, taking_turns


def is_hub_name(origin: Location) -> bool:
    return looks_like_hub_name(os.fspath(origin)) and not Path(origin).parent.is_dir()


def model_folder_for(call: Call, origin: str, must_exist: bool = False) -> Path:
    """Return where the workspace keeps its import of a transformers folder or a Hub name.

    Any other path is returned as it is, and the reader of model folders says what is wrong with it.
    """
    path = folder = Path(origin)
    if is_of_transformers(path):
        stamps = [(p.name, p.stat().st_size, p.stat().st_mtime) for p in sorted(path.iterdir())]
        folder = call.workspace.models / f"{path.resolve().name}-{content_hash(stamps)[:8]}"
    elif not path.exists() and is_hub_name(origin):
        folder = call.workspace.models / origin.replace("/", "--")
    if must_exist and not folder.exists():
        raise NmtError(
            f"There is no model folder {folder.absolute()}. Name one like runs/NAME/best, or a "
            "model on the Hugging Face Hub with its owner, like google-t5/t5-small."
            if folder == path
            else f"The settings depend on {origin}, which is not imported yet. Run "
            f"`nmt import {origin}` with an `output`, and give that folder."
        )
    return folder


def ensure_imported(call: Call, origin: str) -> Path:
    folder = model_folder_for(call, origin)
    if folder != Path(origin) and not folder.exists():
        # This import comes late, since it loads torch.
        from nmt.api.import_export import from_transformers, write_imported

        with taking_turns(folder.parent, call.reporter):  # A job's processes all come here at once.
            if not folder.exists():
                model = from_transformers(origin, (None, None), call.reporter)
                write_imported(folder, model, Path(origin).name, call.reporter)
    return folder
