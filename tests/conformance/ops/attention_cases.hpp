#pragma once

// What paged_attention's lists of cases are built from.

#include <anywarp/paged_attention.hpp>

#include "tests/conformance/ops/attention_paged.hpp"

namespace anywarp::conformance::paged {

using Setup = PagedSetup;
using Sequences = std::vector<Setup::Lengths>;
using Element = Setup::Element;
using Change = std::function<void(Setup&)>;

inline Setup setup_of(const Sequences& sequences, const Change& change) {
  Setup setup{sequences};
  if (change) change(setup);
  return setup;
}

inline Case named(std::string name, const Sequences& sequences, const Change& change = nullptr, Drill drill = {}) {
  return {std::move(name), &PagedAttention::operation(), [=] { return setup_of(sequences, change).problem(); },
          Suite::quick, std::move(drill)};
}

inline Case large(Case tried) {
  tried.suite = Suite::full;
  tried.large = true;
  return tried;
}

/// The same memory again, after `then` has changed what is in it.
inline Case changing(std::string name, const Sequences& sequences, const Change& change, const Change& then,
                     bool captured) {
  return named(std::move(name), sequences, change, {0, 0, captured, [=] {
                                                      Setup setup = setup_of(sequences, change);
                                                      then(setup);
                                                      return setup.problem();
                                                    }});
}

inline void use_model(Setup& s, const std::string& layout) {
  s.layout = layout;
  s.new_keys = layout == "split";
  s.heads = 64;
  s.kv_heads = 8;
  s.head_size = 128;
  s.lse = false;
  s.gives_bounds = true;
}

/// With a table this wide and no hints, any sequence may be long, so the keys are dealt out on the device.
inline void deal_out(Setup& s) {
  s.table_width = 131072 / s.page;
  s.layout = "nhd";
  s.new_keys = false;
}

inline void use_mla(Setup& s) {
  s.layout = "nhd";
  s.new_keys = false;
  s.kv_heads = 1;
  s.head_size = 576;
  s.value_size = 512;
  s.values_in_keys = true;
}

std::vector<Case> fault_checks();
std::vector<Case> index_checks();
std::vector<Case> type_checks();
std::vector<Case> shape_checks();
std::vector<Case> schedule_checks();
std::vector<Case> decode_checks();
/// Each through the kernels for few rows and for many, split and not.
std::vector<Case> size_checks();
std::vector<Case> mask_checks();
std::vector<Case> large_checks();

}  // namespace anywarp::conformance::paged
