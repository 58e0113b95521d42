import numpy as np


def _complex(x: np.ndarray) -> np.ndarray:
    return np.asarray(x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0j))


def _parts(spectrum: np.ndarray, onesided: bool) -> np.ndarray:
    kept = spectrum[..., : spectrum.shape[-1] // 2 + 1] if onesided else spectrum
    return np.stack([kept.real, kept.imag], -1)


def dft(x: np.ndarray, *, length: int, inverse: bool, onesided: bool) -> np.ndarray:
    if inverse and onesided:
        return np.fft.irfft(_complex(x), length or None)[..., None]
    return _parts((np.fft.ifft if inverse else np.fft.fft)(_complex(x), length or None), onesided)


def stft(
    x: np.ndarray, window: np.ndarray | None, *, length: int, step: int, onesided: bool
) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(_complex(x), length, -1)[..., ::step, :]
    return _parts(np.fft.fft(frames if window is None else frames * window), onesided)
