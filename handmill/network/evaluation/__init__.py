"""The measures of Kulon et al., section 5.2, on datasets and on public benchmarks."""
