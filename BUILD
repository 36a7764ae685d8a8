load("@pypi//:requirements.bzl", "all_requirements")
load("@rules_python//python:py_binary.bzl", "py_binary")
load("@rules_python//python:py_library.bzl", "py_library")
load("@rules_python//python:py_test.bzl", "py_test")

package(default_visibility = ["//visibility:public"])

licenses(["notice"])

exports_files(["LICENSE"])

py_library(
    name = "noisyjax_lib",
    srcs = glob(["noisyjax/**/*.py"]),
    data = glob(
        ["noisyjax/**"],
        exclude = [
            "**/*.py",
            "**/*.pyc",
        ],
    ),
    deps = all_requirements,
)

py_library(
    name = "experiments_lib",
    srcs = glob(["experiments/*.py"]),
    deps = [":noisyjax_lib"],
)

[
    py_binary(
        name = name,
        srcs = ["experiments/%s.py" % name],
        deps = [":experiments_lib"],
    )
    for name in [
        "audit",
        "predict",
        "review",
        "sweep",
    ]
]

# py_test runs its main file as a script, so that file hands over to pytest.
py_test(
    name = "pytest",
    size = "large",
    srcs = glob(["tests/**/*.py"]),
    data = glob([
        "*.md",
        "docs/**",
        "tests/encoders/**",
        "tests/stored/**",
    ]) + ["pyproject.toml"],
    main = "tests/__main__.py",
    deps = [":experiments_lib"],
)
