import math
import statistics


def ppo(log_probs, old_log_probs, advantages, entropies, clip, bonus, normalize):
    """(loss, approximate KL, clip fraction)"""
    if normalize and len(advantages) > 1:
        mean, deviation = statistics.fmean(advantages), statistics.stdev(advantages)
        advantages = [(a - mean) / (deviation + 1e-8) for a in advantages]
    ratios = [math.exp(new - old) for new, old in zip(log_probs, old_log_probs, strict=True)]
    gains = [min(r * a, max(1 - clip, min(1 + clip, r)) * a) for r, a in zip(ratios, advantages, strict=True)]
    return (
        -statistics.fmean(gains) - bonus * statistics.fmean(entropies),
        statistics.fmean(r - 1 - math.log(r) for r in ratios),
        statistics.fmean(abs(r - 1) > clip for r in ratios),
    )
