#include "remote/digest.h"
#include "unit.h"

enum { SIZES = 300, MAX_PIECE = 150 };

START_TEST(a_digest_is_glibs_in_any_pieces)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    uint8_t bytes[SIZES];
    size_t size = (size_t)_i;
    for (size_t i = 0; i < SIZES; i++)
        bytes[i] = (uint8_t)g_rand_int(random);
    TmDigest digest = {0};
    for (size_t done = 0, piece = 0; done < size; done += piece) {
        piece = g_rand_int(random) % MAX_PIECE;
        piece = MIN(piece, size - done);
        tm_digest_add(&digest, bytes + done, piece);
    }
    g_autofree char *got = tm_digest_finish(&digest);
    g_autofree char *want = g_compute_checksum_for_data(G_CHECKSUM_SHA256, bytes, size);
    ck_assert_str_eq(got, want);
    tm_digest_clear(&digest);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_digest_is_glibs_in_any_pieces, 0, SIZES);
}
