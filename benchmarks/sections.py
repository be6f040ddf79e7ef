"""The sections of docs/performance.md. Other pages link to their anchors.

A table is a function of a random generator that yields lines of Markdown, with the cheapest rows first. It runs in an
empty temporary directory, and its docstring is printed above it.
"""

from typing import NamedTuple


class Section(NamedTuple):
    title: str
    tables: tuple[str, ...]  # each as module:function
    required_variable: str | None = None  # names inputs that the repository lacks; without it, the section is skipped

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


def _define_section(title: str, module: str, *functions: str) -> Section:
    return Section(title, tuple(f"{module}:{function}" for function in functions))


GROUPS = {
    "speed": [
        _define_section("Surgery", "surgery", "time_small_files", "time_large_files", "time_onnx_files", "time_sums"),
        _define_section(
            "Scoring", "scoring", "time_csv_files", "time_table_formats", "time_pipelines", "time_pytorch_files"
        ),
        _define_section("Evaluation", "evaluation", "time_chains", "time_sums"),
        _define_section("Inspection", "table_commands", "time_inspection"),
        _define_section("Tuning", "table_commands", "time_tuning"),
        _define_section(
            "Training time", "training_time", "time_training", "time_data_sets", "time_finetuning", "time_one_class"
        ),
        _define_section("Merging time", "training_time", "time_merging"),
        Section("Pruning time", ("pruning:time_pruning", "training_time:time_fusion")),
        _define_section("Verification", "verification", "time_robustness", "measure_equality"),
        Section("VNN-COMP", ("verification:time_instances", "verification:time_against_marabou"), "VNNCOMP_INSTANCES"),
        _define_section("C export", "c_export", "time_inference", "time_export"),
        _define_section("min-units", "min_units", "time_against_z3", "time_many_targets"),
    ],
    "quality": [
        _define_section("Training quality", "learning", "compare_classifiers", "compare_regressors"),
        _define_section("Fine-tuning quality", "finetuning", "compare_finetuning"),
        _define_section("One-class quality", "characteristic", "measure_shapes", "measure_one_class"),
        _define_section("Merging quality", "merging", "measure_separate_classes", "measure_shared_classes"),
        _define_section("Compression quality", "compression", "compress_merged", "compress_unions", "check_estimates"),
        _define_section("Pruning quality", "pruning", "compare_pruning_quality"),
        _define_section("Unscaled inputs", "input_scale", "count_refusals"),
        _define_section("Fusion quality", "fusion", "compare_fusion_quality"),
        _define_section("Step regression", "step_regression", "compare_step_regression"),
        _define_section("Theorems", "theorems", "measure_theorems", "measure_gates"),
    ],
}
SECTIONS = {section.anchor: section for sections in GROUPS.values() for section in sections}
