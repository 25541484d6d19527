import statistics


def exact(rows):
    columns = list(zip(*rows, strict=True))
    return [statistics.fmean(c) for c in columns], [statistics.pstdev(c) for c in columns]


def batch_average(batches):
    columns = list(zip(*(zip(*batch, strict=True) for batch in batches), strict=True))
    means = [statistics.fmean(map(statistics.fmean, parts)) for parts in columns]
    return means, [statistics.fmean(map(statistics.stdev, parts)) for parts in columns]


def normalize(row, mean, std, epsilon=1e-8, clip=float("inf")):
    scaled = [(x - m) / (s * s + epsilon) ** 0.5 for x, m, s in zip(row, mean, std, strict=True)]
    return [max(-clip, min(clip, x)) for x in scaled]
