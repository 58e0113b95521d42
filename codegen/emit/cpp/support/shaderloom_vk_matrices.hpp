// The cooperative matrix products that a device has. Its structs are declared here, as many
// installed headers predate them.
#ifndef SHADERLOOM_V1_VK_MATRICES_HPP
#define SHADERLOOM_V1_VK_MATRICES_HPP

#include "shaderloom_vk_instance.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// VkPhysicalDeviceCooperativeMatrixPropertiesKHR
struct MatrixStages {
  std::int32_t type = 1000506002;
  void* next = nullptr;
  VkShaderStageFlags stages = 0;
};

// VkPhysicalDeviceCooperativeMatrix2PropertiesNV
struct MatrixLimits {
  std::int32_t type = 1000593002;
  void* next = nullptr;
  std::uint32_t threads = 0, side = 0, reserved_memory = 0;
};

// VkCooperativeMatrixFlexibleDimensionsPropertiesNV. VkCooperativeMatrixPropertiesKHR is the same,
// less `threads`.
struct Product {
  enum : std::uint32_t { f16 = 0, f32 = 1, i8 = 3, i32 = 5, workgroup = 2, subgroup = 3 };

  std::int32_t type;
  void* next;
  std::uint32_t m, n, k, a, b, c, result, saturating, scope, threads;

  bool is(std::uint32_t from, std::uint32_t to, std::uint32_t within) const {
    return a == from && b == from && c == to && result == to && scope == within;
  }
};

template <class Item>
std::vector<Item> products_of(const Instance& instance, VkPhysicalDevice physical, const char* name,
                              std::int32_t type) {
  using List = VkResult(VKAPI_PTR*)(VkPhysicalDevice, std::uint32_t*, Item*);
  Item first{};
  first.type = type;
  return listed(first, instance.function<List>(name), physical);
}

inline std::vector<Product> subgroup_products(const Instance& instance, VkPhysicalDevice physical) {
  struct Fixed {
    std::int32_t type;
    void* next;
    std::uint32_t words[9];
  };
  const char* const name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR";
  std::vector<Product> products;
  for (const Fixed& each : products_of<Fixed>(instance, physical, name, 1000506001)) {
    const std::uint32_t* w = each.words;
    products.push_back(
        {each.type, nullptr, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], 0});
  }
  return products;
}

// Sets `matrix_sizes` and `matrix_shapes`.
inline void describe_products(const std::vector<Product>& products, Device& device) {
  std::vector<std::array<std::int64_t, 4>> shapes;
  for (const Product& each : products) {
    if (!each.is(Product::f16, Product::f32, Product::subgroup)) continue;
    shapes.push_back({std::int64_t{each.m} * each.n * each.k, each.m, each.n, each.k});
  }
  std::sort(shapes.rbegin(), shapes.rend());
  shapes.erase(std::unique(shapes.begin(), shapes.end()), shapes.end());
  for (const auto& [size, m, n, k] : shapes) {
    device.matrix_shapes.insert(device.matrix_shapes.end(), {m, n, k});
    if (m == n && n == k) device.matrix_sizes.insert(device.matrix_sizes.begin(), m);
  }
}

inline bool multiplies_bytes(const std::vector<Product>& products) {
  return std::any_of(products.begin(), products.end(), [](const Product& each) {
    return each.m == 16 && each.n == 16 && each.k == 32 && !each.saturating &&
           each.is(Product::i8, Product::i32, Product::subgroup);
  });
}

// `cooperative_matrix2` promises 128 and 256 threads, and tiles in steps of 32 up to a side of 256.
inline bool serves_workgroups(const Instance& instance, VkPhysicalDevice physical,
                              const MatrixLimits& limits) {
  const char* const name = "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV";
  const auto divides = [](std::uint32_t step) { return step && 32 % step == 0; };
  std::vector<std::uint32_t> served;
  for (const Product& each : products_of<Product>(instance, physical, name, 1000593001)) {
    if (!each.is(Product::f16, Product::f32, Product::workgroup)) continue;
    if (divides(each.m) && divides(each.n) && divides(each.k)) served.push_back(each.threads);
  }
  return has(served, 128u) && has(served, 256u) && limits.threads >= 256 && limits.side >= 256;
}

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
