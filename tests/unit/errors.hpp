#pragma once

#include <doctest/doctest.h>

#include <anywarp/error.hpp>

/// That `expression` throws an anywarp::Error whose message contains `text`.
#define CHECK_REFUSED(expression, text) CHECK_THROWS_WITH_AS(expression, doctest::Contains(text), anywarp::Error)
