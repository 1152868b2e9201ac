// What the programs with cases share. An argument picks a case; the comment before each gives the kind of its errors.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define EXPECT(condition) if (!(condition)) { printf("failed: %s, line %d\n", #condition, __LINE__); exit(3); }
#define OK(call) EXPECT((call) == 0)
#define CASE(name) if (strcmp(argv[1], #name) == 0)
