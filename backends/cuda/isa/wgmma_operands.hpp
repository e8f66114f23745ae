#pragma once

// Inline assembly cannot take an array, so the sums of each width of wgmma are spelled out here.

// clang-format off
#define AW_EIGHT_SUMS(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3]), \
                         "+f"(sums[(i) + 4]), "+f"(sums[(i) + 5]), "+f"(sums[(i) + 6]), "+f"(sums[(i) + 7])

#define AW_SUMS_16 AW_EIGHT_SUMS(0)
#define AW_SUMS_32 AW_SUMS_16, AW_EIGHT_SUMS(8)
#define AW_SUMS_48 AW_SUMS_32, AW_EIGHT_SUMS(16)
#define AW_SUMS_64 AW_SUMS_48, AW_EIGHT_SUMS(24)
#define AW_SUMS_80 AW_SUMS_64, AW_EIGHT_SUMS(32)
#define AW_SUMS_96 AW_SUMS_80, AW_EIGHT_SUMS(40)
#define AW_SUMS_112 AW_SUMS_96, AW_EIGHT_SUMS(48)
#define AW_SUMS_128 AW_SUMS_112, AW_EIGHT_SUMS(56)
#define AW_SUMS_144 AW_SUMS_128, AW_EIGHT_SUMS(64)
#define AW_SUMS_160 AW_SUMS_144, AW_EIGHT_SUMS(72)
#define AW_SUMS_176 AW_SUMS_160, AW_EIGHT_SUMS(80)
#define AW_SUMS_192 AW_SUMS_176, AW_EIGHT_SUMS(88)
#define AW_SUMS_208 AW_SUMS_192, AW_EIGHT_SUMS(96)
#define AW_SUMS_224 AW_SUMS_208, AW_EIGHT_SUMS(104)
#define AW_SUMS_240 AW_SUMS_224, AW_EIGHT_SUMS(112)
#define AW_SUMS_256 AW_SUMS_240, AW_EIGHT_SUMS(120)

#define AW_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define AW_NAMES_32 AW_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define AW_NAMES_48 AW_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define AW_NAMES_64 AW_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define AW_NAMES_80 AW_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define AW_NAMES_96 AW_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define AW_NAMES_112 AW_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define AW_NAMES_128 AW_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define AW_NAMES_144 AW_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define AW_NAMES_160 AW_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define AW_NAMES_176 AW_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define AW_NAMES_192 AW_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define AW_NAMES_208 AW_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define AW_NAMES_224 AW_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define AW_NAMES_240 AW_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define AW_NAMES_256 AW_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

// Each width, and the numbers of the six operands that follow its sums.
#define AW_FOR_EACH_WGMMA_WIDTH(X) \
  X(16, 8, 9, 10, 11, 12, 13) \
  X(32, 16, 17, 18, 19, 20, 21) \
  X(48, 24, 25, 26, 27, 28, 29) \
  X(64, 32, 33, 34, 35, 36, 37) \
  X(80, 40, 41, 42, 43, 44, 45) \
  X(96, 48, 49, 50, 51, 52, 53) \
  X(112, 56, 57, 58, 59, 60, 61) \
  X(128, 64, 65, 66, 67, 68, 69) \
  X(144, 72, 73, 74, 75, 76, 77) \
  X(160, 80, 81, 82, 83, 84, 85) \
  X(176, 88, 89, 90, 91, 92, 93) \
  X(192, 96, 97, 98, 99, 100, 101) \
  X(208, 104, 105, 106, 107, 108, 109) \
  X(224, 112, 113, 114, 115, 116, 117) \
  X(240, 120, 121, 122, 123, 124, 125) \
  X(256, 128, 129, 130, 131, 132, 133)
// clang-format on
