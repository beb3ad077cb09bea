#include "runtime/request/caller.h"

#include <map>

#include <gtest/gtest.h>

namespace aotiserve {
namespace {

TEST(Caller, IsTheNameOrElseTheKeyTheCertificateOrTheAddress) {
  const auto id = [](auto address, auto certificate, auto key, auto name) {
    return Caller::OfPeer(address, certificate).With(key, name).id;
  };
  EXPECT_NE(id("a", "", "", ""), id("b", "", "", ""));
  EXPECT_EQ(id("a", "c", "", ""), id("b", "c", "", ""));
  EXPECT_NE(id("a", "c", "", ""), id("a", "d", "", ""));
  EXPECT_EQ(id("a", "c", "k", ""), id("b", "d", "k", ""));
  EXPECT_NE(id("a", "c", "k", ""), id("a", "c", "l", ""));
  EXPECT_EQ(id("a", "c", "k", "n"), id("b", "d", "l", "n"));
  EXPECT_NE(id("a", "", "", ""), id("b", "", "", "a"));
}

TEST(Caller, HasACredentialOnlyFromAKeyOrACertificate) {
  const Caller anonymous = Caller::OfPeer("a", "");
  EXPECT_EQ(anonymous.With("", "name").credential, 0);
  EXPECT_EQ(anonymous.With("k", "one").credential, anonymous.With("k", "two").credential);
  EXPECT_NE(anonymous.With("k", "").credential, anonymous.With("l", "").credential);
  EXPECT_NE(Caller::OfPeer("a", "c").With("k", "").credential,
            Caller::OfPeer("a", "d").With("k", "").credential);
}

TEST(WhoGivesWay, IsWhoeverHoldsTheMostIfThatIsMoreThanTheAskerWould) {
  const std::map<CallerId, int64_t> held = {{1, 5}, {2, 9}, {3, 7}};
  EXPECT_EQ(WhoGivesWay(held, std::identity(), 1, 3), 2);
  EXPECT_EQ(WhoGivesWay(held, std::identity(), 1, 4), std::nullopt);
  EXPECT_EQ(WhoGivesWay(held, std::identity(), 2, 0), std::nullopt);
}

}  // namespace
}  // namespace aotiserve
