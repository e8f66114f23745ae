#include <anywarp/fp8_gemm.hpp>
#include <unordered_map>

#include "core/fail.hpp"
#include "kernels/fp8_gemm/problem.hpp"
#include "kernels/shared_variants.hpp"

namespace anywarp {
namespace {

using fp8_gemm::Form;
using fp8_gemm::Operands;

i64 blocks(i64 extent) { return ceil_div<i64>(extent, fp8_gemm::scale_block); }

/// [rows, columns], after the groups of `like` if it has any.
Dims shaped(const Tensor& like, i64 rows, i64 columns) {
  return like.rank() == 3 ? Dims{like.shape(0), rows, columns} : Dims{rows, columns};
}
i64 rows_of(const Tensor& tensor) { return tensor.shape(tensor.rank() - 2); }

template <class Op>
struct Traits;

template <>
struct Traits<Fp8Gemm> {
  static constexpr const char* name = "fp8_gemm";
  static constexpr Form form = Form::dense;

  static void check_own(const Fp8Gemm& /*op*/) {}
  static Tensor indices(const Fp8Gemm& /*op*/) { return {}; }
  static i64 group_rows(const Fp8Gemm& op) { return op.a.shape(0); }
};

template <>
struct Traits<Fp8GemmContiguous> {
  static constexpr const char* name = "fp8_gemm_contiguous";
  static constexpr Form form = Form::contiguous;

  static void check_own(const Fp8GemmContiguous& op) {
    Argument(name, "m_indices", op.m_indices)
        .has_type({DType::i32})
        .has_shape({op.a.shape(0)}, Argument(name, "a", op.a), "one group for each row")
        .has_contiguous_rows();
    if (op.alignment < 1) fail("{}: alignment is {}; it must be 1 or more", name, op.alignment);
  }
  static Tensor indices(const Fp8GemmContiguous& op) { return op.m_indices; }
  static i64 group_rows(const Fp8GemmContiguous& op) {
    return lesser(op.a.shape(0), greater<i64>(op.a.shape(0) / greater<i64>(op.b.shape(0), 1), op.alignment));
  }

  static void check_indices(const Fp8GemmContiguous& op) {
    const std::vector<int> groups = read_indices(op.m_indices);
    for (std::size_t row = 0; row < groups.size(); ++row) {
      if (groups[row] >= op.b.shape(0)) {
        fail("{}: m_indices[{}] is {}; b has {} groups, and a negative index marks padding", name, row, groups[row],
             op.b.shape(0));
      }
    }
  }

  static void check_promises(const Fp8GemmContiguous& op) {
    const std::vector<int> groups = read_indices(op.m_indices);
    std::unordered_map<int, std::size_t> starts;
    for (std::size_t row = 0; row < groups.size(); ++row) {
      const int group = groups[row];
      if (group < 0 || (row > 0 && groups[row - 1] == group)) continue;
      if (!starts.emplace(group, row).second) {
        fail("{}: m_indices[{}] starts group {} again, after row {}; a group must be one unbroken run", name, row,
             group, starts[group]);
      }
      if (row % op.alignment != 0) {
        fail("{}: m_indices[{}] starts group {}, but alignment promises a multiple of {}", name, row, group,
             op.alignment);
      }
    }
  }
};

template <>
struct Traits<Fp8GemmMasked> {
  static constexpr const char* name = "fp8_gemm_masked";
  static constexpr Form form = Form::masked;

  static void check_own(const Fp8GemmMasked& op) {
    Argument(name, "masked_m", op.masked_m)
        .has_type({DType::i32})
        .has_shape({op.a.shape(0)}, Argument(name, "a", op.a), "one count for each group")
        .has_contiguous_rows();
    if (op.expected_m < 0) fail("{}: expected_m is {}; it must be 0 or more", name, op.expected_m);
  }
  static Tensor indices(const Fp8GemmMasked& op) { return op.masked_m; }
  static i64 group_rows(const Fp8GemmMasked& op) {
    return op.expected_m > 0 ? lesser<i64>(op.expected_m, op.a.shape(1)) : op.a.shape(1);
  }

  static void check_indices(const Fp8GemmMasked& op) {
    const std::vector<int> counts = read_indices(op.masked_m);
    for (std::size_t group = 0; group < counts.size(); ++group) {
      if (counts[group] < 0 || counts[group] > op.a.shape(1)) {
        fail("{}: masked_m[{}] is {}; it must be from 0 to M = {}", name, group, counts[group], op.a.shape(1));
      }
    }
  }
};

void check_operand(const char* operation, const char* name, const Tensor& tensor, bool grouped, const char* axes) {
  const Argument argument(operation, name, tensor);
  if (build().platform.has_fnuz) {
    argument.has_type({DType::fp8, DType::fp8_fnuz});
  } else {
    argument.has_type({DType::fp8});
  }
  argument.has_rank(grouped ? 3 : 2, axes).has_contiguous_rows();
}

template <class Op>
void check_operands(const Op& op) {
  constexpr const char* name = Traits<Op>::name;
  constexpr bool masked = Traits<Op>::form == Form::masked;
  constexpr bool grouped = Traits<Op>::form != Form::dense;
  check_operand(name, "a", op.a, masked, masked ? "[G, M, K]" : "[M, K]");
  check_operand(name, "b", op.b, grouped, grouped ? "[G, N, K]" : "[N, K]");
  Argument(name, "b", op.b)
      .has_shape(shaped(masked ? op.a : op.b, rows_of(op.b), op.a.shape(op.a.rank() - 1)), Argument(name, "a", op.a),
                 masked ? "the same groups and the same K" : "the same K");
}

template <class Op>
void check(const Op& op) {
  constexpr const char* name = Traits<Op>::name;
  check_operands(op);
  const Argument a(name, "a", op.a);
  const Argument b(name, "b", op.b);
  const i64 k_blocks = blocks(op.a.shape(op.a.rank() - 1));
  Argument(name, "a_scale", op.a_scale)
      .has_type({DType::f32})
      .has_shape(shaped(op.a, rows_of(op.a), k_blocks), a, "one scale for each 128 of a row, partial ones included");
  Argument(name, "b_scale", op.b_scale)
      .has_type({DType::f32})
      .has_shape(shaped(op.b, blocks(rows_of(op.b)), k_blocks), b,
                 "one scale for each 128 x 128 block, partial ones included");
  Argument(name, "out", op.out)
      .has_type({DType::f16, DType::bf16, DType::f32})
      .has_shape(shaped(op.a, rows_of(op.a), rows_of(op.b)), b,
                 "one column for each of its rows, and one row for each of a's")
      .has_contiguous_rows();
  Traits<Op>::check_own(op);
}

template <class Op>
Tensor default_output(const Op& op, std::string_view /*output*/) {
  check_operands(op);
  return {nullptr, DType::bf16, shaped(op.a, rows_of(op.a), rows_of(op.b)), op.a.device()};
}

template <class Op>
Operands operands_of(const Op& op) {
  Operands operands{Traits<Op>::form,        with_groups(op.a),
                    with_groups(op.a_scale), with_groups(op.b),
                    with_groups(op.b_scale), with_groups(op.out),
                    Traits<Op>::indices(op), greater<i64>(Traits<Op>::group_rows(op), 1)};
  if constexpr (Traits<Op>::form == Form::dense) operands.constant_weights = op.constant_weights;
  return operands;
}

template <class Op>
Operation describe(const std::vector<TensorParameter>& indices, const std::vector<Attribute>& attributes) {
  constexpr Rows rows = Traits<Op>::form == Form::masked ? Rows::up_to_planned_in_groups : Rows::up_to_planned;
  Operation operation{Traits<Op>::name,
                      {{"a", offsetof(Op, a), Role::input, rows},
                       {"a_scale", offsetof(Op, a_scale), Role::input, rows},
                       {"b", offsetof(Op, b), Role::input},
                       {"b_scale", offsetof(Op, b_scale), Role::input},
                       {"out", offsetof(Op, out), Role::output, rows}},
                      attributes,
                      clone_op<Op>,
                      check<Op>,
                      default_output<Op>,
                      shared_variants(operands_of<Op>)};
  operation.tensors.insert(operation.tensors.end() - 1, indices.begin(), indices.end());
  operation.sizes = [](const Op& op) {
    const Operands own = operands_of(op);
    return Sizes{{"m", own.group_rows, Size::Reach::up_to},
                 {"n", own.n()},
                 {"k", own.k()},
                 {"groups", own.runs(), Size::Reach::up_to}};
  };
  if constexpr (Traits<Op>::form != Form::dense) operation.check_indices = Traits<Op>::check_indices;
  if constexpr (Traits<Op>::form == Form::contiguous) operation.check_promises = Traits<Op>::check_promises;
  return operation;
}

}  // namespace

const Operation& fp8_gemm_operation() {
  static const Operation operation =
      describe<Fp8Gemm>({}, {Attribute::constant_weights(offsetof(Fp8Gemm, constant_weights))});
  return operation;
}

const Operation& fp8_gemm_contiguous_operation() {
  using Op = Fp8GemmContiguous;
  static const Operation operation =
      describe<Op>({{"m_indices", offsetof(Op, m_indices), Role::input, Rows::up_to_planned}},
                   {{"alignment", offsetof(Op, alignment)}});
  return operation;
}

const Operation& fp8_gemm_masked_operation() {
  using Op = Fp8GemmMasked;
  static const Operation operation = describe<Op>({{"masked_m", offsetof(Op, masked_m), Role::input}},
                                                  {Attribute::hint("expected_m", offsetof(Op, expected_m))});
  return operation;
}

const Operation& Fp8Gemm::operation() { return fp8_gemm_operation(); }
const Operation& Fp8GemmContiguous::operation() { return fp8_gemm_contiguous_operation(); }
const Operation& Fp8GemmMasked::operation() { return fp8_gemm_masked_operation(); }

}  // namespace anywarp
