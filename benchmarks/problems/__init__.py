"""The problems of the benchmarks that tvjax does not have built in."""
