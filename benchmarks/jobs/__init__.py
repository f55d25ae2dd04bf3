"""The table of jobs: every interface and option, small and large, beside what it should match."""
