/* The workloads of workloads.py as C loops: about the least time in which this machine can run them.
 *
 * It is compiled for one workload, with its name and its sizes as macros: D features, P parameters,
 * M chains and C step constants. The gradients are written by hand, and the generator is a cheap one.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define CELLS (M * C)
#define EACH(i, n) for (int i = 0; i < (n); i++)
#define ALIGNED __attribute__((aligned(64)))

static inline float clip(float w) { return fminf(fmaxf(w, -1.5f), 1.5f); }

/* Each workload has two functions:
 *   step(w, x, y, rate): one step of a chain's C cells on the row (x, y);
 *   gradients(g, w, x, y, rows): the mean gradient of all of a seed's cells. */

#if defined(quartic)

static inline void step(float w[C][P], const float *x, float y, const float *rate) {
    EACH(c, C) {
        float *v = w[c];
#pragma omp simd
        EACH(p, P) v[p] = clip(v[p] - rate[c] * (v[p] - v[p] * v[p] * v[p] / 3 + x[p]));
    }
}

static void gradients(float g[][P], float w[][P], const float *x, const float *y, int rows) {
    EACH(k, CELLS) EACH(p, P) g[k][p] = w[k][p] - w[k][p] * w[k][p] * w[k][p] / 3;
    EACH(r, rows) EACH(k, CELLS) EACH(p, P) g[k][p] += x[r * D + p] / rows;
}

#elif defined(logistic)

#define TILE 64
#define SIDE 8 /* so many sums stay in registers at a time */

static inline float penalty(float w) { return 0.02f * w / ((1 + w * w) * (1 + w * w)); }

static inline void step(float w[C][P], const float *x, float y, const float *rate) {
    float slope[C];
    EACH(c, C) {
        float z = 0;
#pragma omp simd reduction(+ : z)
        EACH(p, P) z += x[p] * w[c][p];
        slope[c] = z;
    }
#pragma omp simd
    EACH(c, C) slope[c] = -y / (1 + expf(y * slope[c]));
    EACH(c, C) {
        float *v = w[c];
#pragma omp simd
        EACH(p, P) v[p] = clip(v[p] - rate[c] * (slope[c] * x[p] + penalty(v[p])));
    }
}

/* The caller pads x and y with a tile of zeros. */
static void gradients(float g[][P], float w[][P], const float *x, const float *y, int rows) {
    float columns[P][CELLS] ALIGNED, total[P][CELLS] ALIGNED = {0}, z[TILE][CELLS] ALIGNED;
    EACH(k, CELLS) EACH(p, P) columns[p][k] = w[k][p];
    for (int first = 0; first < rows; first += TILE, x += TILE * D, y += TILE) {
        for (int r = 0; r < TILE; r += SIDE) {
            float sums[SIDE][CELLS] ALIGNED = {0};
            EACH(p, P) EACH(i, SIDE) {
#pragma omp simd
                EACH(k, CELLS) sums[i][k] += x[(r + i) * D + p] * columns[p][k];
            }
            memcpy(z[r], sums, sizeof sums);
        }
        EACH(r, TILE) {
#pragma omp simd
            EACH(k, CELLS) z[r][k] = -y[r] / (1 + expf(y[r] * z[r][k]));
        }
        for (int p = 0; p < P; p += SIDE) {
            float sums[SIDE][CELLS] ALIGNED;
            memcpy(sums, total[p], sizeof sums);
            EACH(r, TILE) EACH(i, SIDE) {
#pragma omp simd
                EACH(k, CELLS) sums[i][k] += x[r * D + p + i] * z[r][k];
            }
            memcpy(total[p], sums, sizeof sums);
        }
    }
    EACH(k, CELLS) EACH(p, P) g[k][p] = total[p][k] / rows + penalty(w[k][p]);
}

#elif defined(network)

/* The parameters are b1, w1, w2 and b2, followed by zeros. */
#define H 32
#define W1 H
#define W2 (W1 + D * H)
#define B2 (W2 + H)
#define SIDE 8

static inline void hidden(float *h, const float *w, const float *x) {
    float sums[H] ALIGNED;
    memcpy(sums, w, sizeof sums);
    EACH(d, D) {
#pragma omp simd
        EACH(j, H) sums[j] += x[d] * w[W1 + d * H + j];
    }
    memcpy(h, sums, sizeof sums);
}

/* Turns the sums `h` into the gradients of the two layers' outputs, and returns the error. */
static inline float backward(float *h, float *outer, const float *w, float y) {
    float error = w[B2] - y;
    EACH(j, H) error += h[j] * w[W2 + j];
    EACH(j, H) outer[j] = error * h[j], h[j] = error * w[W2 + j] * (1 - h[j] * h[j]);
    return error;
}

static inline void squash(float *h, int n) {
#pragma omp simd
    EACH(j, n) h[j] = tanhf(h[j]);
}

static inline void step(float w[C][P], const float *x, float y, const float *rate) {
    float h[C][H] ALIGNED, outer[H] ALIGNED;
    EACH(c, C) hidden(h[c], w[c], x);
    squash(h[0], C * H);
    EACH(c, C) {
        float *v = w[c], error = backward(h[c], outer, v, y);
        EACH(d, D) {
#pragma omp simd
            EACH(j, H) v[W1 + d * H + j] = clip(v[W1 + d * H + j] - rate[c] * x[d] * h[c][j]);
        }
        EACH(j, H) v[j] = clip(v[j] - rate[c] * h[c][j]);
        EACH(j, H) v[W2 + j] = clip(v[W2 + j] - rate[c] * outer[j]);
        v[B2] = clip(v[B2] - rate[c] * error);
    }
}

/* The number of rows is a multiple of SIDE. */
static void gradients(float g[][P], float w[][P], const float *x, const float *y, int rows) {
    EACH(k, CELLS) {
        float total[P] ALIGNED = {0}, h[SIDE][H] ALIGNED, outer[H] ALIGNED;
        for (int r = 0; r < rows; r += SIDE) {
            EACH(i, SIDE) hidden(h[i], w[k], x + (r + i) * D);
            squash(h[0], SIDE * H);
            EACH(i, SIDE) {
                total[B2] += backward(h[i], outer, w[k], y[r + i]);
                EACH(j, H) total[j] += h[i][j], total[W2 + j] += outer[j];
            }
            EACH(d, D) {
#pragma omp simd
                EACH(j, H) EACH(i, SIDE) total[W1 + d * H + j] += x[(r + i) * D + d] * h[i][j];
            }
        }
        EACH(p, P) g[k][p] = total[p] / rows;
    }
}

#endif

/* One seed. `out` gets the gradient mapping, in the shape (chain, constant, checkpoint). */
void run(int seed, const float *init, const float *x, const float *y, int rows, const float *times,
         const float *constants, const int *checkpoints, int count, float gamma, float *out) {
    float w[CELLS][P] ALIGNED, g[CELLS][P] ALIGNED;
    uint64_t bits = 0x9E3779B97F4A7C15u * (seed + 1);
    int state[M], t = 0;
    EACH(k, CELLS) memcpy(w[k], init, sizeof w[k]);
    EACH(m, M) state[m] = (bits >> 32) * rows >> 32;
    EACH(stop, count) {
        for (; t < checkpoints[stop]; t++) {
            bits ^= bits << 13, bits ^= bits >> 7, bits ^= bits << 17;
            float rate[C], coin = (uint32_t)bits * 0x1p-32f, decay = 1 / sqrtf(t + 1.0f);
            EACH(c, C) rate[c] = constants[c] * decay;
            EACH(m, M) state[m] = coin * times[m] < 1 ? (bits >> 32) * rows >> 32 : state[m];
            EACH(m, M) step(w + m * C, x + state[m] * D, y[state[m]], rate);
        }
        gradients(g, w, x, y, rows);
        EACH(k, CELLS) {
            float square = 0;
            EACH(p, P) {
                float move = w[k][p] - clip(w[k][p] - gamma * g[k][p]);
                square += move * move;
            }
            out[k * count + stop] = sqrtf(square) / gamma;
        }
    }
}
