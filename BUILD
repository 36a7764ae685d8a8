# Third-party packages come from the Python on PATH: run `pip install ".[test]"` there first.

package(default_visibility = ["//visibility:public"])

licenses(["notice"])

exports_files(["LICENSE"])

py_library(
    name = "noisyjax_lib",
    srcs = glob(["noisyjax/**/*.py"]),
    data = [
        "noisyjax/data/MNIST_LICENSE.txt",
        "noisyjax/data/mnist_sample.npz",
    ] + glob([
        "noisyjax/report/web/*",
    ]),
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
        "sweep",
    ]
]

[
    py_binary(
        name = "benchmark_" + name,
        srcs = glob(["benchmarks/*.py"]),
        main = "benchmarks/%s.py" % name,
        deps = [":experiments_lib"],
    )
    for name in [
        "accelerator",
        "audit",
        "photos",
        "scaling",
        "speed",
        "start_up",
    ]
]

# py_test runs its main file as a script, so that file hands over to pytest.
py_test(
    name = "pytest",
    size = "large",
    srcs = glob(["tests/**/*.py"]),
    data = glob([
        "tests/encoders/**",
        "tests/stored/**",
    ]) + [
        "docs/library.md",
        "docs/own-methods.md",
        "pyproject.toml",
    ],
    main = "tests/__main__.py",
    deps = [":experiments_lib"],
)
