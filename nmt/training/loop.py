"""The training loop: update, then validate, log and save when they are due."""

import contextlib
import datetime
import importlib.metadata
import math
import platform
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import torch

from nmt import __version__
from nmt.errors import NmtError
from nmt.model.config import WEIGHTS
from nmt.model.cost import training_flops
from nmt.model.folder import write_model
from nmt.model.tensors import read_tensors
from nmt.model.transformer import Transformer
from nmt.progress import Reporter, counted
from nmt.runs.checkpoints import new_checkpoint, prune, publish
from nmt.runs.progress import Progress
from nmt.training.batches import TrainingData
from nmt.training.clock import Clock
from nmt.training.cluster import Cluster
from nmt.training.job import Job, corpus_weights
from nmt.training.learner import Learner
from nmt.training.log import Entry, TrainingLog
from nmt.training.schedule import peak_rate, rate_factor
from nmt.training.signals import StopRequest
from nmt.training.validation import Report, Validator

_LIBRARIES = ("torch", "numpy", "sentencepiece", "sacrebleu", "safetensors")


@dataclass(frozen=True)
class Outcome:
    reason: str
    finished: bool
    signal: int = 0


class Trainer:
    """Every process runs this in step. Only rank 0 writes."""

    def __init__(self, job: Job, cluster: Cluster, reporter: Reporter) -> None:
        self.job, self.cluster, self.reporter = job, cluster, reporter
        config = self.config = job.config
        self.vocabulary, folders = job.open_data()
        weights = list(corpus_weights(config).values())
        self.data = TrainingData(folders, weights, self.vocabulary, config)
        self.validator = None
        if "valid" in folders[0].splits:
            self.validator = Validator(folders[0], self.vocabulary, config, cluster)

        torch.manual_seed(config.seed)
        model = Transformer(job.model_config).initialise()
        if config.train.init_from and not job.checkpoint:
            model.load_state_dict(read_tensors(Path(config.train.init_from) / WEIGHTS))
        self.learner = Learner(model, config, cluster, reporter)
        self.progress = Progress()
        if job.checkpoint:
            self.learner.restore(job.checkpoint.folder)
            self.progress = job.checkpoint.progress()
        self.learner.gradients.warm_up(self.data.longest())

        self.clock = Clock(config.train, job.began)
        self.log = TrainingLog(job.run, self.progress.step) if cluster.is_main else None
        self._logged_tokens = self.progress.target_tokens
        self._skipped = int(self.learner.guard.skipped)
        self._save_is_owed = False

    def train(self, request: StopRequest) -> Outcome:
        settings, progress = self.config.train, self.progress
        self.cluster.from_main(self._announce)
        with self.reporter.task("Training", "steps", self.job.last_step, progress.step) as advance:
            outcome = None
            while not outcome:
                self._update()
                step, is_last = progress.step, progress.step >= self.job.last_step
                stop_signal, out_of_time, save_is_due = self.cluster.any(
                    request.signal, self.clock.is_running_out(), self.clock.save_is_due()
                )
                validating = self.validator and (is_last or step % settings.validate_every == 0)
                report = self._validate() if validating else None

                outcome = self._outcome(stop_signal, out_of_time)
                on_step = settings.save_every and step % settings.save_every == 0
                finished = outcome and outcome.finished
                scheduled = bool(on_step or save_is_due or self._save_is_owed or finished)
                saving = scheduled or outcome or (validating and self._is_among_best())
                logging = saving or validating or step % settings.log_every == 0 or step == 1
                advance(1, self._log(report) if logging else None)
                if saving:
                    self._save(scheduled, stopping=outcome is not None)
        return outcome

    def close(self) -> None:
        if self.log:
            with contextlib.suppress(OSError):  # A full disk was reported by whatever met it first.
                self.log.close()

    def _update(self) -> None:
        step = self.progress.step + 1
        with self.clock.timing("update"):
            update = self.data.update(step, self.job.updates_per_epoch)
            self.learner.update(update, step, self._rate_factor(step))
        self.progress.step = step
        self.progress.target_tokens += update.target_tokens
        self.progress.flops += training_flops(self.job.model_config, *update.lengths)

    def _rate_factor(self, step: int) -> float:
        return rate_factor(self.config.optim, step, self.job.last_step)

    def _outcome(self, stop_signal: int, out_of_time: int) -> Outcome | None:
        if reason := self.job.why_finished(self.progress):
            return Outcome(reason, finished=True)
        if stop_signal:
            return Outcome(f"it received {signal.Signals(stop_signal).name}", False, stop_signal)
        if out_of_time:
            return Outcome(f"it neared train.max_hours={self.config.train.max_hours:g}", False)
        return None

    def _validate(self) -> Report:
        assert self.validator
        step, max_tokens = self.progress.step, self.learner.gradients.max_tokens
        with self.clock.timing("validation"):
            report = self.validator.validate(self.learner.published, step, max_tokens)
        if not math.isfinite(report.result.loss):
            self._diverged("the validation loss is not finite")
        self.progress.validations.append(report.result)
        is_best = self.progress.ranking(self.config.train.best_metric)[0] is report.result
        self.reporter.note(f"Validation at step {step:,}: {report}{', the best so far' * is_best}")
        self.reporter.note(report.samples)
        return report

    def _is_among_best(self) -> bool:
        ranking = self.progress.ranking(self.config.train.best_metric)
        return self.progress.validations[-1] in ranking[: self.config.train.keep_best]

    def _log(self, report: Report | None) -> str:
        """Reads the device's counters, and so waits for it. Returns a status for the display."""
        progress, guard = self.progress, self.learner.guard
        statistics = self.learner.take_statistics()
        seconds = self.clock.lap()
        progress.seconds += seconds
        speed = (progress.target_tokens - self._logged_tokens) / max(seconds, 1e-9)
        newly_skipped = int(guard.skipped) - self._skipped
        self._logged_tokens, self._skipped = progress.target_tokens, int(guard.skipped)
        peak = peak_rate(self.config.optim, self.config.model.d_model)
        epoch = progress.step / self.job.updates_per_epoch
        entry: Entry = {
            **statistics,
            "target_tokens": progress.target_tokens,
            "flops": progress.flops,
            "epoch": epoch,
            "lr": peak * self._rate_factor(progress.step),
            "tokens_per_second": speed,
            "seconds": progress.seconds,
            "skipped_updates": self._skipped,
        }
        if guard.scaling:
            entry["loss_scale"] = float(guard.scale)
        if report:
            entry |= report.for_log()
        if self.log:
            self.log.write(progress.step, entry, report.samples if report else None)

        if (streak := int(guard.longest_streak)) >= self.config.train.max_nonfinite:
            self._diverged(f"{streak} gradients in a row were not finite")
        if newly_skipped and not guard.scaling:  # With fp16, a few are how the scale is found.
            self.reporter.warn(
                f"Skipped {counted(newly_skipped, 'update')} by step {progress.step:,}: "
                "the gradient was not finite."
            )
        loss = "-" if statistics["loss"] is None else f"{statistics['loss']:.3f}"
        return f"epoch {epoch:.2f}, loss {loss}, {speed:,.0f} tokens/s"

    def _save(self, scheduled: bool, stopping: bool) -> None:
        if not self.learner.weights_are_finite():
            self._diverged("the weights are not finite")
        # Weights that give one bad gradient after another must not displace a sound checkpoint.
        streak = int(self.learner.guard.streak)
        if streak > self.learner.guard.harmless_streak:
            if stopping:
                self._diverged(f"its last {streak} gradients were not finite")
            self._save_is_owed = scheduled
            return
        self._save_is_owed = False
        with self.clock.timing("save"):
            self.cluster.from_main(lambda: self._write_checkpoint(scheduled))

    def _write_checkpoint(self, scheduled: bool) -> None:
        run, weights = self.job.run, self.learner.published.state_dict()
        with new_checkpoint(run, self.progress, scheduled) as folder:
            origin = {"step": self.progress.step}
            write_model(folder, self.job.model_config, self.vocabulary, weights, origin)
            self.learner.write_state(folder)
        publish(run, self.config.train)
        prune(run, self.config.train)

    def _diverged(self, problem: str) -> NoReturn:
        raise NmtError(
            f"Training diverged by step {self.progress.step:,}: {problem}. None of this was saved. "
            "Run again, from the last checkpoint, with a lower optim.lr (and optim.muon_lr), with "
            "optim.clip_norm=1, or with train.precision=bf16 or float32 in place of fp16."
        )

    def _announce(self) -> None:
        device, size = self.cluster.device, self.cluster.size
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
        parameters = self.learner.model.count_parameters()
        start = {
            "time": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            "step": self.progress.step,
            "processes": size,
            "device": hardware,
            "precision": self.learner.precision,
            "max_tokens": self.learner.gradients.max_tokens,
            "versions": {"nmt": __version__, "python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        }
        record = self.job.run.read_record()
        starts = [*record["starts"], start]
        self.job.run.write_record(record | {"starts": starts, "finished": False, "stopped": None})
        tokens = self.data.update(self.progress.step + 1, self.job.updates_per_epoch).target_tokens
        self.reporter.note(
            f"Training {parameters:,} parameters with {self.config.optim.name} on {size} x "
            f"{hardware} in {self.learner.precision}: {counted(self.job.last_step, 'update')} of "
            f"about {tokens:,} target tokens, {self.job.updates_per_epoch:,} to an epoch."
        )
