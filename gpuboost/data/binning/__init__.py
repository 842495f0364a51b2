"""Values into bins: cuts, pages of codes, paging and sorted entries."""
