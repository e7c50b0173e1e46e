"""Speed and memory benchmarks. docs/performance.md has their commands and results."""
