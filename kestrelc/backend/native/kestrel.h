/* The operations that a program compiled by kestrelc calls. A host implements them.
 *
 * A level is the number of rescales that a ciphertext can still take. Operands of a sum or
 * a product share their level. Nothing is rescaled or relinearised unasked. A host that
 * meets an error remembers it, and returns null from that call and from every later one.
 */
#ifndef KESTREL_H
#define KESTREL_H
#ifdef __cplusplus
extern "C" {
#endif

/* The host's keys, constant vectors, request and reply. */
typedef struct kestrel kestrel;
/* A ciphertext. Each one that a call returns goes to kestrel_free once. */
typedef struct kestrel_value *kestrel_ct;
/* The position of a cleartext vector, or KESTREL_NONE. */
typedef int kestrel_index;
enum { KESTREL_NONE = -1 };

kestrel_ct kestrel_load(kestrel *k, int upload);
void kestrel_store(kestrel *k, kestrel_ct x, int reply);
void kestrel_free(kestrel *k, kestrel_ct x);

kestrel_ct kestrel_add(kestrel *k, kestrel_ct x, kestrel_ct y);
/* x + y, in the place of x, which counts as freed. */
kestrel_ct kestrel_accumulate(kestrel *k, kestrel_ct x, kestrel_ct y);
kestrel_ct kestrel_sub(kestrel *k, kestrel_ct x, kestrel_ct y);
kestrel_ct kestrel_negate(kestrel *k, kestrel_ct x);
kestrel_ct kestrel_mul(kestrel *k, kestrel_ct x, kestrel_ct y);
kestrel_ct kestrel_times_i(kestrel *k, kestrel_ct x);
kestrel_ct kestrel_conjugate(kestrel *k, kestrel_ct x);

/* The operand is factor, times a constant vector, times a public vector of the request. */
kestrel_ct kestrel_add_plain(kestrel *k, kestrel_ct x, double factor,
                             kestrel_index vector, kestrel_index public_vector);
kestrel_ct kestrel_mul_plain(kestrel *k, kestrel_ct x, double factor,
                             kestrel_index vector, kestrel_index public_vector);

kestrel_ct kestrel_relinearize(kestrel *k, kestrel_ct x);
kestrel_ct kestrel_rescale(kestrel *k, kestrel_ct x);
kestrel_ct kestrel_drop(kestrel *k, kestrel_ct x, int level);
/* x * 2^(grow - shrink), from a low level to a high one. It needs |x| <= 2^shrink. */
kestrel_ct kestrel_bootstrap(kestrel *k, kestrel_ct x, int shrink, int grow);
/* The same for real slots, which a host may do with less work. */
kestrel_ct kestrel_bootstrap_real(kestrel *k, kestrel_ct x, int shrink, int grow);

/* Slot p of the result is slot p + step of x. */
kestrel_ct kestrel_rotate(kestrel *k, kestrel_ct x, int step);
/* The work that all rotations of x share. Only kestrel_rotate_hoisted reads it. */
kestrel_ct kestrel_hoist(kestrel *k, kestrel_ct x);
kestrel_ct kestrel_rotate_hoisted(kestrel *k, kestrel_ct x, kestrel_ct hoisted, int step);
/* The sum of x rotated by n * stride, for count values of n from first. One of them is 0. */
kestrel_ct kestrel_sum_rotations(kestrel *k, kestrel_ct x, int stride, int first, int count);

/* The program defines these two. */
extern const char kestrel_program_id[];
void kestrel_program(kestrel *k);

#ifdef __cplusplus
}
#endif
#endif
