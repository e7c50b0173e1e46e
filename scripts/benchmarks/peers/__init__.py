"""What the benchmarks have other programs do. These files import nothing of ours."""
