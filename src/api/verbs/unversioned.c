/* libibverbs.so has no code: it leads programs that dlopen that name to libibverbs.so.1. */
typedef int av_translation_unit_is_not_empty;
