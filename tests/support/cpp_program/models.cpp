// What host.cpp runs. With it, two files of one program include the executor.

#include "cases.hpp"
#include "fixed.hpp"
#include "kernels.hpp"

const shaderloom::Compiled& compiled(const std::string& name) {
  return name == "cases" ? cases::compiled() : fixed::compiled();
}

shaderloom::Plan plan_of(const std::string& op,
                         const std::vector<std::vector<shaderloom::Shape>>& shapes,
                         const std::vector<shaderloom::Dtype>& dtypes,
                         const shaderloom::Device& device) {
  return kernels::select(op, shapes, dtypes, {}, device);
}
