def merge(intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the closed intervals in order, with those that touch or overlap joined."""
    intervals.sort()
    joined = intervals[:1]
    for start, end in intervals[1:]:
        if start > joined[-1][1]:
            joined.append((start, end))
        else:
            joined[-1] = (joined[-1][0], end)
    return joined
