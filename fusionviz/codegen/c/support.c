/*
 * The helpers that generated kernels call. A file gets only those that it needs.
 *
 * support.py cuts this file at each pair of blank lines, so a part has none inside it, and uses only the
 * parts above it. A part that mentions TYPE is a template for every type of number, and one that mentions
 * WHOLE is a template for the integers.
 */


/* The larger value, or a NaN if either is one. */
static inline TYPE max_SUFFIX(TYPE a, TYPE b) { return ((a > b) | IS_NAN(a)) ? a : b; }


/* The smaller value, or a NaN if either is one. */
static inline TYPE min_SUFFIX(TYPE a, TYPE b) { return ((a < b) | IS_NAN(a)) ? a : b; }


/* Both values have been computed, so the choice needs no branch. */
static inline TYPE where_SUFFIX(int condition, TYPE a, TYPE b) { return condition ? a : b; }


static inline TYPE sign_SUFFIX(TYPE x) { return x > 0 ? 1 : x < 1 && x != 0 ? (TYPE)-1 : x; }


/* Arithmetic on integers wraps around, which C promises only for unsigned types. */
static inline WHOLE add_SUFFIX(WHOLE a, WHOLE b) { return (WHOLE)((UNSIGNED)a + (UNSIGNED)b); }


static inline WHOLE sub_SUFFIX(WHOLE a, WHOLE b) { return (WHOLE)((UNSIGNED)a - (UNSIGNED)b); }


static inline WHOLE mul_SUFFIX(WHOLE a, WHOLE b) { return (WHOLE)((UNSIGNED)a * (UNSIGNED)b); }


static inline WHOLE shl_SUFFIX(WHOLE a, WHOLE b) { return (WHOLE)((UNSIGNED)a << b); }


static inline WHOLE neg_SUFFIX(WHOLE x) { return sub_SUFFIX(0, x); }


static inline WHOLE abs_SUFFIX(WHOLE x) { return x > 0 ? x : neg_SUFFIX(x); }


/* Rounds toward zero. The processor would stop at a divisor of 0, and perhaps at one of -1. */
static inline WHOLE quotient_SUFFIX(WHOLE a, WHOLE b)
{
    return b == 0 ? 0 : b < 1 && b + 1 == 0 ? neg_SUFFIX(a) : a / b;
}


static inline WHOLE fmod_SUFFIX(WHOLE a, WHOLE b) { return b < 1 && b + 2 > 0 ? 0 : a % b; }


/* A negative power drops its fraction, so it is 0 for any base but 1 and -1. */
static inline WHOLE pow_SUFFIX(WHOLE base, WHOLE exponent)
{
    WHOLE result = exponent > 0 || exponent == 0 || abs_SUFFIX(base) == 1;
    for (UNSIGNED bits = (UNSIGNED)exponent; bits; bits >>= 1, base = mul_SUFFIX(base, base))
        result = bits & 1 ? mul_SUFFIX(result, base) : result;
    return result;
}


static inline float square_f32(float x) { return x * x; }


static inline float cube_f32(float x) { return x * x * x; }


/* Rounds toward zero. A plain cast would be undefined for NaN and for a value out of range. */
static inline int64_t to_i64(double x) { return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN; }


static inline int32_t to_i32(double x) { return (int32_t)(fabs(x) < 0x1p31 ? x : -0x1p31); }


/* An index that comes from a tensor. -1 is the last. One out of range is reported, and 0 stands in for it. */
static inline int64_t checked_index(int64_t index, int64_t extent, int *out_of_range)
{
    int is_outside = index < -extent || index >= extent;
    *out_of_range |= is_outside;
    return is_outside ? 0 : index < 0 ? index + extent : index;
}


/* Copies a block. Strides are in elements of `size` bytes. */
static void copy_rows(void *target, int64_t target_stride, const void *source, int64_t source_stride,
                      int64_t rows, int64_t columns, int64_t size)
{
    for (int64_t row = 0; row < rows && columns > 0; row++)
        memcpy((char *)target + row * target_stride * size, (const char *)source + row * source_stride * size,
               (size_t)(columns * size));
}


typedef union { float real; uint32_t bits; } float_bits;


/* Rounds to the nearest float16. Adding a power of two that is 2^13 times as large pushes out the rest. */
static inline float to_f16(float x)
{
    float size = fabsf(x);
    float_bits power = {size < 0x1p-14f ? 0x1p-14f : size < 0x1p16f ? size : 0x1p16f};
    power.bits = (power.bits & 0x7f800000) + (13 << 23);
    return copysignf(size >= 65520.0f ? INFINITY : size + power.real - power.real, x);
}


/* Rounds to the nearest bfloat16, and to the even one in a tie. */
static inline float to_bf16(float x)
{
    float_bits rounded = {x};
    rounded.bits = (rounded.bits + 0x7fff + (rounded.bits >> 16 & 1)) & 0xffff0000;
    return x != x ? x : rounded.real;
}


/* Like the functions below, this has no branch and no call, so a loop around it vectorises. */
static inline float exp_f32(float x)
{
    /* e^x = 2^n e^r, with n whole and r small. Adding 1.5 * 2^23 rounds, and leaves n in the low bits. */
    float clamped = x > 89.0f ? 89.0f : x < -86.5f ? -86.5f : x;
    float_bits power = {clamped * 1.44269504f + 0x1.8p23f};
    float n = power.real - 0x1.8p23f;
    float r = clamped - n * 0.693145752f - n * 1.42860677e-6f;
    float u = r * r;
    float tail = 0.5f + r * 0.166665769f + u * (0.0416664687f + r * 0.00836319187f + u * 0.00139332299f);
    power.bits = (power.bits + 126) << 23; /* This is half of 2^n, which is finite for n = 128 too. */
    return x < -86.5f ? 0.0f : (1.0f + (r + u * tail)) * 2.0f * power.real;
}


static inline float log_f32(float x)
{
    /* x = 2^n m, with m near 1. Then log m = 2 atanh s, with s = (m - 1) / (m + 1). */
    float_bits given = {x}, m = {x * where_f32(x < 0x1p-126f, 0x1p23f, 1.0f)};
    uint32_t exponent = (m.bits + 0x004afb0d) >> 23;
    float n = (float)((int32_t)exponent - 127 - 23 * (given.bits < 0x00800000));
    m.bits -= (exponent - 127) << 23;
    float s = (m.real - 1.0f) / (m.real + 1.0f), u = s * s;
    float series = 2.0f + u * (2.0f / 3 + u * (2.0f / 5 + u * (2.0f / 7 + u * (2.0f / 9))));
    /* The logarithm of zero is -inf. The square root gives +inf for +inf, and NaN for all that has none. */
    float special = sqrtf(x) + where_f32(x == 0.0f, -INFINITY, 0.0f);
    return where_f32(given.bits - 1 < 0x7f7fffff, n * 0.693147181f + s * series, special);
}


/* 1 + x is rounded, and the ratio of x to what is left of it makes up for that. */
static inline float log1p_f32(float x)
{
    float sum = 1.0f + x;
    return where_f32((sum == 1.0f) | (x == INFINITY), x, log_f32(sum) * (x / (sum - 1.0f)));
}


/* Near zero the difference would lose its digits, so a series takes over. */
static inline float expm1_f32(float x)
{
    float tail = 1.0f / 120 + x * (1.0f / 720 + x * (1.0f / 5040 + x * (1.0f / 40320)));
    float series = x + x * x * (0.5f + x * (1.0f / 6 + x * (1.0f / 24 + x * tail)));
    return where_f32(fabsf(x) < 0.5f, series, exp_f32(x) - 1.0f);
}


/* A rational function that was fitted for the least relative error up to 9, where tanh rounds to 1. */
static inline float tanh_f32(float x)
{
    float u = x * x;
    float p = 1.0f + u * (0.133810242f + u * (0.00349558646f + u * (2.06090555e-5f + u * 1.33546262e-8f)));
    float q = 1.0f + u * (0.467143398f + u * (0.0258769758f + u * (0.000328563211f + u * 7.77654344e-7f)));
    float ratio = x * p / q;
    return ((u > 81.0f) | (fabsf(ratio) > 1.0f)) ? copysignf(1.0f, x) : ratio;
}


/* A rational function that was fitted for the least relative error up to 3.9, where erf rounds to 1. */
static inline float erf_f32(float x)
{
    float u = x * x;
    float p = 0.00373827672f + u * (0.000285061793f + u * 2.06650068e-6f);
    float q = 0.0149141353f + u * (0.00115736164f + u * 3.82702874e-5f);
    p = 1.12837915f + u * (0.189665044f + u * (0.0526678673f + u * p));
    q = 1.0f + u * (0.501419051f + u * (0.113818241f + u * q));
    float ratio = x * p / q;
    return ((u > 15.21f) | (fabsf(ratio) > 1.0f)) ? copysignf(1.0f, x) : ratio;
}


#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
/* One vector register of floats. It may lie at any float's address. */
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));


/* A long row is summed by halves, so that the rounding error does not grow with its length. */
static float row_sum(const float *x, int64_t count)
{
    if (count > 2048)
        return row_sum(x, count / 64 * 32) + row_sum(x + count / 64 * 32, count - count / 64 * 32);
    floats even = {0}, odd = {0};
    float sum = 0.0f;
    int64_t paired = count - count % (2 * LANES);
    for (int64_t at = 0; at < paired; at += 2 * LANES) {
        even += *(const floats *)(x + at);
        odd += *(const floats *)(x + at + LANES);
    }
    even += odd;
    for (int lane = 0; lane < LANES; lane++)
        sum += even[lane];
    for (int64_t at = paired; at < count; at++)
        sum += x[at];
    return sum;
}


static float row_dot(const float *x, const float *y, int64_t count)
{
    floats even = {0}, odd = {0};
    float sum = 0.0f;
    int64_t paired = count - count % (2 * LANES);
    for (int64_t at = 0; at < paired; at += 2 * LANES) {
        even += *(const floats *)(x + at) * *(const floats *)(y + at);
        odd += *(const floats *)(x + at + LANES) * *(const floats *)(y + at + LANES);
    }
    even += odd;
    for (int lane = 0; lane < LANES; lane++)
        sum += even[lane];
    for (int64_t at = paired; at < count; at++)
        sum += x[at] * y[at];
    return sum;
}


/*
 * The greatest of `sign` times each element, or a NaN if there is one. Floats are compared as integers of
 * the same order, since a compiler vectorises the maximum of integers.
 */
static inline float row_extreme(const float *x, int64_t count, float sign)
{
    int32_t best = -0x7f800000, magnitude = 0;
    for (int64_t at = 0; at < count; at++) {
        float_bits each = {sign * x[at]};
        int32_t size = (int32_t)(each.bits & 0x7fffffff), key = each.bits >> 31 ? -size : size;
        best = key > best ? key : best;
        magnitude = size > magnitude ? size : magnitude;
    }
    float_bits result = {.bits = best < 0 ? 0x80000000 | (uint32_t)-best : (uint32_t)best};
    return magnitude > 0x7f800000 ? NAN : result.real;
}


static float row_max(const float *x, int64_t count) { return row_extreme(x, count, 1.0f); }


static float row_min(const float *x, int64_t count) { return -row_extreme(x, count, -1.0f); }


static float row_prod(const float *x, int64_t count)
{
    float product = 1.0f;
    for (int64_t at = 0; at < count; at++)
        product *= x[at];
    return product;
}


/* Copies a strip of a matrix to rows of two vectors. Columns from `width` on are zero. */
static inline void fill_panel(float *restrict panel, const float *strip, int64_t row, int64_t column,
                              int64_t depth, int64_t width)
{
    typedef float four __attribute__((vector_size(16), may_alias));
    int64_t j = 0;
    if (column == 1 && width == 2 * LANES) {
        for (int64_t r = 0; r < depth; r++)
            for (j = 0; j < 2 * LANES; j += LANES)
                *(floats *)(panel + r * 2 * LANES + j) = *(const floats *)(strip + r * row + j);
        return;
    }
    if (width < 2 * LANES)
        memset(panel, 0, (size_t)depth * 2 * sizeof(floats));
    for (; j + 4 <= width; j += 4) {
        for (int64_t r = 0; r < depth; r++) {
            const float *x = strip + r * row + j * column;
            *(four *)(panel + r * 2 * LANES + j) = (four){x[0], x[column], x[2 * column], x[3 * column]};
        }
    }
    for (; j < width; j++)
        for (int64_t r = 0; r < depth; r++)
            panel[r * 2 * LANES + j] = strip[r * row + j * column];
}


/*
 * C += A B, where A is m by k and B is k by n. The numbers after each matrix are its strides.
 *
 * A strip of B, two vectors wide, is copied to a panel that stays in the first-level cache. Four rows of C
 * at a time are then summed in eight vector registers.
 */
static void matmul_add(float *c, int64_t c_row, const float *a, int64_t a_row, int64_t a_column,
                       const float *b, int64_t b_row, int64_t b_column, int64_t m, int64_t n, int64_t k)
{
    enum { ROWS = 4, WIDTH = 2 * LANES, DEPTH = 4096 / WIDTH };
    _Alignas(64) floats panel[DEPTH][2];
    for (int64_t first = 0; first < k; first += DEPTH) {
        int64_t depth = min_i64(k - first, DEPTH);
        for (int64_t left = 0; left < n; left += WIDTH) {
            int64_t width = min_i64(n - left, WIDTH);
            fill_panel((float *)panel, b + first * b_row + left * b_column, b_row, b_column, depth, width);
            for (int64_t top = 0; top < m; top += ROWS) {
                /* Past the last row of A, that row is used again and the sums are dropped. */
                const float *rows[ROWS];
                floats sums[ROWS][2];
#pragma GCC unroll 4
                for (int i = 0; i < ROWS; i++) {
                    rows[i] = a + min_i64(top + i, m - 1) * a_row + first * a_column;
                    sums[i][0] = sums[i][1] = (floats){0};
                }
                for (int64_t r = 0; r < depth; r++) {
                    /* Without `volatile`, GCC loads these two again for each row. */
                    const volatile floats *pair = panel[r];
                    floats low = pair[0], high = pair[1];
#pragma GCC unroll 4
                    for (int i = 0; i < ROWS; i++) {
                        sums[i][0] += rows[i][r * a_column] * low;
                        sums[i][1] += rows[i][r * a_column] * high;
                    }
                }
#pragma GCC unroll 4
                for (int i = 0; i < ROWS; i++) {
                    if (top + i >= m)
                        break;
                    float *out = c + (top + i) * c_row + left;
                    if (width == WIDTH) {
                        *(floats *)out += sums[i][0];
                        *(floats *)(out + LANES) += sums[i][1];
                    } else {
                        floats edge[2] = {sums[i][0], sums[i][1]};
                        for (int64_t j = 0; j < width; j++)
                            out[j] += ((float *)edge)[j];
                    }
                }
            }
        }
    }
}
