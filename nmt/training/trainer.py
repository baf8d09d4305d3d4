"""Run the training loop: update, then validate, log and save when they are due."""

import contextlib
import math
import signal
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import torch

from nmt.data.factors import Factors
from nmt.errors import NmtError
from nmt.model.config import training_flops
from nmt.progress import Reporter, counted
from nmt.registry import explaining_failure_of, plugins_in
from nmt.runs.log import Clock, Entry, TrainingLog
from nmt.runtime.precision import DTYPES
from nmt.runtime.signals import StopRequest
from nmt.text.directions import listed
from nmt.training.batches import GlobalBatch
from nmt.training.callbacks import Callbacks
from nmt.training.checkpoint_writer import CheckpointWriter
from nmt.training.checkpoints import Progress
from nmt.training.distributed.context import DistributedContext
from nmt.training.execution.checks import check_plugins_can_decode
from nmt.training.initial_model import directions_it_lacks, initial_model
from nmt.training.job import Job
from nmt.training.length_penalty import pick_lenpen
from nmt.training.mfu import peak_flops
from nmt.training.prefetch import count_workers, updates
from nmt.training.schedules import make_schedule, peak_rate, rate_setting
from nmt.training.start_record import earlier_plan, record_start
from nmt.training.update import Updater
from nmt.training.validation import ValidationReport, Validator, before_and_after, validation_sets
from nmt.training.watching import watched_sets

_USUAL_UPDATES = 32


@dataclass(frozen=True)
class Outcome:
    reason: str
    finished: bool
    signal: int = 0


class Trainer:
    """Every process runs a trainer, in step with the others. Only rank 0 writes files."""

    def __init__(
        self, job: Job, began: float, distributed: DistributedContext, reporter: Reporter
    ) -> None:
        self.job, self.distributed, self.reporter = job, distributed, reporter
        config = self.config = job.config
        self.callbacks = Callbacks(config.train, distributed, reporter)
        self.data = job.open_flow()
        vocabulary, corpora = self.data.vocabulary, self.data.shards
        self.validator = None
        if corpora[0].tokens.validation_sets:
            factors = Factors(job.model_config.tokens.factors, vocabulary.source)
            sets = validation_sets(corpora[0], config, factors)
            sets += watched_sets(job.run, job.record["watched"], vocabulary, config)
            self.validator = Validator(sets, vocabulary, config, distributed)

        torch.default_generator.manual_seed(config.seed)
        with explaining_failure_of(plugins_in(config.model)):
            model = initial_model(job, vocabulary, distributed.device)
            check_plugins_can_decode(model)
        self.updater = Updater(model, config, distributed, reporter)
        self.progress = Progress()
        if job.checkpoint:
            self.progress = job.checkpoint.progress()
            self.progress.lenpen = None  # Further training makes the picked length penalty stale.
            if self.progress.step:  # Step 0 saves only the model, which is already loaded.
                self.updater.restore(job.checkpoint.folder)
        usual = self._usual_batches()
        self._usual_tokens = usual[0].target_tokens
        with explaining_failure_of([p for p in plugins_in(config.train) if p.kind != "transform"]):
            earlier = distributed.from_main(lambda: earlier_plan(job, self.updater))
            self.updater.warm_up(self.data.longest(), usual, job.last_step, earlier)

        self.schedule = make_schedule(config.optim, job.last_step)
        self.writer = CheckpointWriter(job, vocabulary)
        own_peak = peak_flops(distributed.device, DTYPES[self.updater.precision])
        self.peak = sum(each or 0 for each in distributed.gather(own_peak))  # It is 0 on CPUs.
        self.clock = Clock(config.train, began)
        logged = self.progress.step if job.checkpoint else -1
        self.log = TrainingLog(job.run, logged) if distributed.is_main else None
        self._logged = replace(self.progress)  # This is the progress as of the log's last entry.
        self._skipped = int(self.updater.scaler.skipped)
        self._rate_factor, self._status = 0.0, "loss -"
        self._save_is_owed = False  # This is true while a scheduled checkpoint has been put off.
        self._tokens_by_corpus = np.zeros(len(corpora))  # These count since the log's last entry.
        steps = range(self.progress.step + 1, job.last_step + 1)
        workers = count_workers(self.data, steps.start, distributed)
        self._updates = updates(self.data, steps, workers, distributed, reporter)

    def train(self, request: StopRequest) -> Outcome:
        settings, progress = self.config.train, self.progress
        start = self.job, self.updater, progress.step, self._usual_tokens, self.peak
        self.distributed.from_main(lambda: record_start(*start))
        self.callbacks.start(self.job.run)
        if settings.init_from and self.validator and not self.job.checkpoint:
            self._validate_pretrained()
        with self.reporter.task("Training", "steps", self.job.last_step, progress.step) as advance:
            outcome = None
            while not outcome:
                self._update()
                step, is_last = progress.step, progress.step >= self.job.last_step
                stop_signal, out_of_time, save_is_due, save_failed = (
                    self.distributed.all_reduce_max(
                        request.signal,
                        self.clock.is_running_out(self.writer.longest_write),
                        self._save_is_due(),
                        self.writer.has_failed,
                    )
                )
                if save_failed:
                    self.distributed.from_main(self.writer.wait)
                validating = self.validator and (is_last or step % settings.validate_every == 0)
                report = self._validate() if validating else None

                outcome = self._outcome(stop_signal, out_of_time)
                # Only scheduled checkpoints are averaged. Others are for a stop or a top score.
                finished = outcome and outcome.finished
                scheduled = bool(save_is_due or self._save_is_owed or finished)
                saving = scheduled or outcome or (report and self._is_among_best())
                ends_a_mix = self.data.segment_at(step + 1).step == step + 1
                if saving or report or ends_a_mix or step % settings.log_every == 0 or step == 1:
                    self._log(report)
                    if not outcome and (reason := self.callbacks.reason_to_stop()):
                        saving = outcome = Outcome(reason, finished=False)
                advance(1, f"epoch {step / self.job.updates_per_epoch:.2f}, {self._status}")
                if finished and self.validator and settings.pick_lenpen:
                    model = self.updater.model_to_save
                    progress.lenpen = pick_lenpen(self.validator, model, self.reporter)
                if saving:
                    self._save(scheduled, stopping=outcome is not None)
        if outcome.finished:
            self._compare_with_pretrained()
        self.callbacks.close("finished" if outcome.finished else "stopped")
        return outcome

    def _validate_pretrained(self) -> None:
        """Validate step 0, and save it as a candidate for `best` if it has the run's directions."""
        lacking = directions_it_lacks(self.job)
        self._log(self._validate(is_candidate=not lacking))
        if lacking:
            self.reporter.note(
                f"The pretrained model does not know {listed(lacking)}, so it cannot be the best."
            )
            return
        weights = self.updater.weights()
        self.distributed.from_main(lambda: self.writer.write(weights, {}, self.progress, False))

    def _compare_with_pretrained(self) -> None:
        validations = self.progress.validations
        if not validations or validations[0].step:
            return
        best = self.progress.ranking(self.config.train)[0]
        self.reporter.note(before_and_after(validations[0], best))
        if not best.step:
            self.reporter.warn(
                "No step was better than the pretrained model, so that is the run's best model. "
                f"Try more text, or a lower {rate_setting(self.config.optim)}."
            )

    def close(self) -> None:
        self._updates.close()
        self.writer.close()
        self.callbacks.close("failed")
        if self.log:
            with contextlib.suppress(OSError):  # A full disk has been reported already.
                self.log.close()

    def _usual_batches(self) -> list[GlobalBatch]:
        """Return typical updates. They set a GPU's batch shapes, so there resuming reuses them."""
        steps = [self.progress.step + 1]
        if self.distributed.device.type != "cpu":
            # Each mix has its own sizes, and so have the updates after those with reversed pairs.
            starts = {self.data.reversed_steps + 1, *(each.step for each in self.data.segments)}
            steps = [start + n for start in sorted(starts) for n in range(_USUAL_UPDATES)]
        return [GlobalBatch.of(self.data.update(step)) for step in steps]

    def _save_is_due(self) -> bool:
        settings, step = self.config.train, self.progress.step
        minutes = self.clock.minutes_unsaved()
        if settings.save_minutes is not None and minutes >= settings.save_minutes:
            return True
        if not settings.save_every or step % settings.save_every:
            return False
        # A checkpoint that is pruned before the end only guards against a crash, so it may be
        # skipped. With patience, the end may come at any time.
        may_be_averaged = step + settings.keep_last * settings.save_every > self.job.last_step
        return may_be_averaged or bool(settings.patience) or minutes >= settings.min_save_minutes

    def _update(self) -> None:
        step = self.progress.step + 1
        with self.clock.timing("update"):
            batch = GlobalBatch.of(next(self._updates))
            self._rate_factor = self.schedule(step)
            self.updater.update(batch, step, self._rate_factor)
        self.progress.step = step
        self.progress.target_tokens += batch.target_tokens
        np.add.at(self._tokens_by_corpus, batch.origins["corpus"], batch.lengths[1])
        flops = training_flops(self.job.model_config, *batch.lengths)
        # LoRA's frozen matrices need no gradient, which saves one of their three matrix products.
        self.progress.flops += flops * 2 / 3 if self.config.train.lora_rank else flops

    def _outcome(self, stop_signal: int, out_of_time: int) -> Outcome | None:
        if reason := self.job.why_finished(self.progress):
            return Outcome(reason, finished=True)
        if stop_signal:
            return Outcome(f"it received {signal.Signals(stop_signal).name}", False, stop_signal)
        if out_of_time:
            return Outcome(f"it neared train.max_hours={self.config.train.max_hours:g}", False)
        return None

    def _validate(self, is_candidate: bool = True) -> ValidationReport:
        assert self.validator
        step, max_tokens = self.progress.step, self.updater.runner.max_tokens
        with self.clock.timing("validation"):
            report = self.validator.validate(self.updater.model_to_save, step, max_tokens)
        if not math.isfinite((result := report.result).loss):
            self._diverged("the validation loss is not finite")
        self.progress.validations.append(replace(result, is_candidate=is_candidate))
        remark = ""
        if self._best_step() == step:
            metric = self.progress.deciding_metric(self.config.train)
            remark = ", the best so far" + (f" by {metric}" if metric != "score" else "")
        summary, *by_set = report.lines()
        self.reporter.note("\n".join([f"Validation at step {step:,}: {summary}{remark}", *by_set]))
        self.reporter.note(report.samples)
        return report

    def _best_step(self) -> int | None:
        return next((each.step for each in self.progress.ranking(self.config.train)), None)

    def _is_among_best(self) -> bool:
        ranking = self.progress.ranking(self.config.train)
        return self.progress.validations[-1] in ranking[: self.config.train.keep_best]

    def _log(self, report: ValidationReport | None) -> None:
        """Write a log entry and check for divergence. Reading the counters waits for the device."""
        progress, scaler = self.progress, self.updater.scaler
        statistics = self.updater.take_statistics()
        seconds, wall_seconds = self.clock.lap()
        progress.seconds += seconds
        progress.wall_seconds += wall_seconds
        speed = (progress.target_tokens - self._logged.target_tokens) / max(wall_seconds, 1e-9)
        flops_a_second = (progress.flops - self._logged.flops) / max(wall_seconds, 1e-9)
        newly_skipped = int(scaler.skipped) - self._skipped
        self._logged, self._skipped = replace(progress), int(scaler.skipped)
        optim = self.config.optim
        relative = optim.relative_lr if optim.name == "adam" else None
        peak = relative or peak_rate(optim, self.config.model.d_model)
        entry: Entry = {
            **statistics,
            "target_tokens": progress.target_tokens,
            "flops": progress.flops,
            "epoch": progress.step / self.job.updates_per_epoch,
            "lr": peak * self._rate_factor,
            "tokens_per_second": speed,
            "seconds": progress.seconds,
            "wall_seconds": progress.wall_seconds,
            "skipped_updates": self._skipped,
        }
        if len(self.data.shards) > 1 and (tokens := self._tokens_by_corpus.sum()):
            own = zip(self.data.shards, self._tokens_by_corpus / tokens, strict=True)
            entry |= {f"share/{shard.name}": float(share) for shard, share in own}
        self._tokens_by_corpus[:] = 0
        loss = "-" if statistics["loss"] is None else f"{statistics['loss']:.3f}"
        self._status = f"loss {loss}, {speed:,.0f} tokens/s"
        if self.peak:
            entry["share_of_peak"] = flops_a_second / self.peak
            self._status += f", {entry['share_of_peak']:.0%} of peak"
        if scaler.scaling:
            entry["loss_scale"] = float(scaler.scale)
        if report:
            entry |= report.for_log() | {"best_step": self._best_step()}
        if self.log:
            samples = report.samples if report else None
            self.callbacks.send(self.log.write(progress.step, entry, samples))

        if (streak := int(scaler.longest_streak)) >= self.config.train.max_nonfinite:
            self._diverged(f"{streak} gradients in a row were not finite")
        if newly_skipped and not scaler.scaling:  # fp16 skips some updates to find its loss scale.
            self.reporter.warn(
                f"Skipped {counted(newly_skipped, 'update')} by step {progress.step:,}: "
                "the gradient was not finite."
            )
        if progress.step == 1 and 0 < 20 * (statistics["loss"] or 0) < (statistics["nll"] or 0):
            self.reporter.warn(
                f"The loss of {self.config.train.criterion} is far below the cross-entropy. If it "
                "is a mean, return the sum over the tokens instead: nmt does the dividing."
            )

    def _save(self, scheduled: bool, stopping: bool) -> None:
        if not self.updater.weights_are_finite():
            self._diverged("the weights are not finite")
        # Weights that give one bad gradient after another must not displace a sound checkpoint.
        streak = int(self.updater.scaler.streak)
        if streak > self.updater.scaler.harmless_streak:
            if stopping:
                self._diverged(f"its last {streak} gradients were not finite")
            self._save_is_owed = scheduled
            return
        self._save_is_owed = False
        # The other processes wait only for a copy to the host, unless the run ends here.
        save = self.writer.write if stopping else self.writer.start
        with self.clock.timing("save"):
            self.distributed.from_main(
                lambda: save(self.updater.weights(), self.updater.state(), self.progress, scheduled)
            )

    def _diverged(self, problem: str) -> NoReturn:
        raise NmtError(
            f"Training diverged by step {self.progress.step:,}: {problem}. None of this was saved. "
            f"Run again, from the last checkpoint, with a lower {rate_setting(self.config.optim)}, "
            "with optim.clip_norm=1, or with train.precision=bf16 or float32 in place of fp16."
        )
