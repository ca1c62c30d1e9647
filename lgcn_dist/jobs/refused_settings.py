"""A launcher that hides the exit code must not find yesterday's `done` after settings that do not load."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from lgcn_dist.config import Source
from lgcn_dist.config.loading import output_of
from lgcn_dist.errors import InputError


@contextmanager
def reporting_bad_settings(sources: Sequence[Source]) -> Iterator[None]:
    """A folder that has no status yet is left as it is."""
    try:
        yield
    except InputError as error:
        from lgcn_dist.jobs.run_folder import RunFolder

        with suppress(InputError, OSError):
            if (output := output_of(sources)) and (run := RunFolder(output)).has_status():
                run.report_if_idle(error)
        raise
