# A loss may print its own numbers.
module DeviceRulesCorePrintfExt

using DeviceRulesCore: Carrier, primal
using Printf

Printf.tofloat(x::Carrier) = primal(x)

end
