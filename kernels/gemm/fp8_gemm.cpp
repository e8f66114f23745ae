#include <algorithm>
#include <anywarp/fp8_gemm.hpp>
#include <unordered_map>

#include "kernels/gemm/arguments.hpp"
#include "kernels/shared_variants.hpp"

namespace anywarp {
namespace {

using gemm::Operands;
using gemm::RowMap;
using gemm::shaped;

void describe_rows(const Fp8Gemm& op, Operands& operands) { operands.constant_weights = op.constant_weights; }

void describe_rows(const Fp8GemmContiguous& op, Operands& operands) {
  operands.row_map = RowMap::contiguous;
  operands.indices = op.m_indices;
  operands.alignment = lesser<i64>(op.alignment, greater<i64>(op.a.shape(0), 1));
  operands.expected_rows =
      lesser(op.a.shape(0), greater<i64>(op.a.shape(0) / greater<i64>(op.b.shape(0), 1), op.alignment));
}

void describe_rows(const Fp8GemmMasked& op, Operands& operands) {
  operands.row_map = RowMap::masked;
  operands.indices = op.masked_m;
  operands.expected_rows = op.expected_m > 0 ? lesser<i64>(op.expected_m, op.a.shape(1)) : op.a.shape(1);
}

template <class Op>
Operands lower(const Op& op) {
  Operands operands;
  operands.format = gemm::Format::block_fp8;
  operands.x = op.a;
  operands.x_scale = op.a_scale;
  operands.w = op.b;
  operands.scale = op.b_scale;
  operands.group_size = gemm::scale_block;
  operands.channel_scale = op.channel_scale;
  operands.bias = op.bias;
  operands.out = op.out;
  operands.activation = op.activation;
  operands.gated = op.gated;
  describe_rows(op, operands);
  return operands;
}

constexpr const char *contiguous_name = "fp8_gemm_contiguous", *masked_name = "fp8_gemm_masked";

gemm::Names names_of(const Operands& op) {
  const bool masked = op.row_map == RowMap::masked;
  return {op.row_map == RowMap::dense ? "fp8_gemm" : masked ? masked_name : contiguous_name, "a", "b"};
}

void check_operand(const Argument& argument, bool grouped, const char* axes) {
  if (build().platform.has_fnuz) {
    argument.has_type({DType::fp8, DType::fp8_fnuz});
  } else {
    argument.has_type({DType::fp8});
  }
  argument.has_rank(grouped ? 3 : 2, axes).has_contiguous_rows();
}

void check_operands(const Operands& op) {
  const bool masked = op.row_map == RowMap::masked;
  const bool grouped = op.row_map != RowMap::dense;
  const Argument a(names_of(op).operation, "a", op.x);
  const Argument b(names_of(op).operation, "b", op.w);
  check_operand(a, masked, masked ? "[G, M, K]" : "[M, K]");
  check_operand(b, grouped, grouped ? "[G, N, K]" : "[N, K]");
  b.has_shape(shaped(masked ? op.x : op.w, op.n(), op.k()), a,
              masked ? "the same groups and the same K" : "the same K");
}

void check_shared(const Operands& op) {
  check_operands(op);
  const char* name = names_of(op).operation;
  const Argument a(name, "a", op.x);
  const auto blocks = [](i64 extent) { return ceil_div<i64>(extent, gemm::scale_block); };
  Argument(name, "a_scale", op.x_scale)
      .has_type({DType::f32})
      .has_shape(shaped(op.x, op.m(), blocks(op.k())), a, "one scale for each 128 of a row, partial ones included");
  if (op.scale.present()) {
    Argument(name, "b_scale", op.scale)
        .has_type({DType::f32})
        .has_shape(shaped(op.w, blocks(op.n()), blocks(op.k())), Argument(name, "b", op.w),
                   "one scale for each 128 x 128 block, partial ones included");
  } else if (!op.channel_scale.present()) {
    fail("{}: the input b_scale is missing; only channel_scale can take its place", name);
  }
  const std::initializer_list<DType> float_types{DType::f16, DType::bf16, DType::f32};
  check_output(names_of(op), op, float_types);
  check_channels(names_of(op), op, float_types);
  if (op.row_map == RowMap::dense) return;
  const bool masked = op.row_map == RowMap::masked;
  Argument(name, masked ? "masked_m" : "m_indices", op.indices)
      .has_type({DType::i32, DType::i64})
      .has_shape({op.x.shape(0)}, a, masked ? "one count for each group" : "one group for each row")
      .has_contiguous_rows();
}

template <class Op>
void check(const Op& op) {
  check_shared(lower(op));
  if constexpr (std::is_same_v<Op, Fp8GemmContiguous>) {
    if (op.alignment < 1) fail("{}: alignment is {}; it must be 1 or more", contiguous_name, op.alignment);
  } else if constexpr (std::is_same_v<Op, Fp8GemmMasked>) {
    if (op.expected_m < 0) fail("{}: expected_m is {}; it must be 0 or more", masked_name, op.expected_m);
  }
}

void check_groups(const Fp8GemmContiguous& op) {
  const std::vector<i64> groups = read_indices(op.m_indices);
  for (std::size_t row = 0; row < groups.size(); ++row) {
    if (groups[row] >= op.b.shape(0)) {
      fail("{}: m_indices[{}] is {}; b has {} groups, and a negative index marks padding", contiguous_name, row,
           groups[row], op.b.shape(0));
    }
  }
}

void check_runs(const Fp8GemmContiguous& op) {
  const std::vector<i64> groups = read_indices(op.m_indices);
  std::unordered_map<i64, std::size_t> starts;
  for (std::size_t row = 0; row < groups.size(); ++row) {
    const i64 group = groups[row];
    if (group < 0 || (row > 0 && groups[row - 1] == group)) continue;
    if (!starts.emplace(group, row).second) {
      fail("{}: m_indices[{}] starts group {} again, after row {}; a group must be one unbroken run", contiguous_name,
           row, group, starts[group]);
    }
    if (row % op.alignment != 0) {
      fail("{}: m_indices[{}] starts group {}, but alignment promises a multiple of {}", contiguous_name, row, group,
           op.alignment);
    }
  }
}

void check_counts(const Fp8GemmMasked& op) {
  const std::vector<i64> counts = read_indices(op.masked_m);
  for (std::size_t group = 0; group < counts.size(); ++group) {
    if (counts[group] < 0 || counts[group] > op.a.shape(1)) {
      fail("{}: masked_m[{}] is {}; it must be from 0 to M = {}", masked_name, group, counts[group], op.a.shape(1));
    }
  }
}

/// Some take only groups.
template <class Op>
std::vector<Variant> variants_for() {
  std::vector<Variant> all = built_variants<gemm::BlockFp8>();
  const auto takes_groups = [](const Variant& variant) {
    return variant.name.find(".skinny") != std::string::npos || variant.name.find(".swap_ab") != std::string::npos;
  };
  if (std::is_same_v<Op, Fp8Gemm>) all.erase(std::remove_if(all.begin(), all.end(), takes_groups), all.end());
  return all;
}

template <class Op>
Operation describe(const std::vector<TensorParameter>& indices, const Attribute& own_attribute,
                   std::function<void(OpRef)> check_indices = nullptr,
                   std::function<void(OpRef)> check_promises = nullptr) {
  constexpr Rows rows = std::is_same_v<Op, Fp8GemmMasked> ? Rows::up_to_planned_in_groups : Rows::up_to_planned;
  Operation operation{
      names_of(lower(Op{})).operation,
      {{"a", offsetof(Op, a), Role::input, rows},
       {"a_scale", offsetof(Op, a_scale), Role::input, rows},
       {"b", offsetof(Op, b), Role::input},
       {"b_scale", offsetof(Op, b_scale), Role::optional_input},
       {"channel_scale", offsetof(Op, channel_scale), Role::optional_input},
       {"bias", offsetof(Op, bias), Role::optional_input},
       {"out", offsetof(Op, out), Role::output, rows}},
      {own_attribute, gemm::activation_attribute(offsetof(Op, activation)), gemm::gated_attribute(offsetof(Op, gated))},
      clone_op<Op>,
      check<Op>,
      [](const Op& given, std::string_view /*output*/) {
        const Operands op = lower(given);
        check_operands(op);
        return Tensor(nullptr, DType::bf16, output_shape(names_of(op), op), op.x.device());
      },
      shared_variants(lower<Op>, variants_for<Op>()),
      std::move(check_indices),
      [](const Op& given) {
        const Operands op = lower(given);
        return Sizes{{"m", op.group_rows(), Size::Reach::up_to},
                     {"n", op.n()},
                     {"k", op.k()},
                     {"groups", op.runs(), Size::Reach::up_to}};
      },
      std::move(check_promises)};
  operation.tensors.insert(operation.tensors.begin() + 4, indices.begin(), indices.end());
  return operation;
}

}  // namespace

const Operation& fp8_gemm_operation() {
  static const Operation operation =
      describe<Fp8Gemm>({}, Attribute::constant_weights(offsetof(Fp8Gemm, constant_weights)));
  return operation;
}

const Operation& fp8_gemm_contiguous_operation() {
  using Op = Fp8GemmContiguous;
  static const Operation operation =
      describe<Op>({{"m_indices", offsetof(Op, m_indices), Role::input, Rows::up_to_planned}},
                   {"alignment", offsetof(Op, alignment)}, check_groups, check_runs);
  return operation;
}

const Operation& fp8_gemm_masked_operation() {
  using Op = Fp8GemmMasked;
  static const Operation operation =
      describe<Op>({{"masked_m", offsetof(Op, masked_m), Role::input}},
                   Attribute::hint("expected_m", offsetof(Op, expected_m)), check_counts);
  return operation;
}

const Operation& Fp8Gemm::operation() { return fp8_gemm_operation(); }
const Operation& Fp8GemmContiguous::operation() { return fp8_gemm_contiguous_operation(); }
const Operation& Fp8GemmMasked::operation() { return fp8_gemm_masked_operation(); }

}  // namespace anywarp
