"""The entry in ASE's experimental plugin registry. Only ASE imports this module."""

from ase._4.plugins.plugin import CalculatorPlugin

__ase_plugins__ = {
    CalculatorPlugin(
        "omfml",
        citation="Vinod, Kleinekathöfer and Zaspel, Optimized Multifidelity Machine Learning for Quantum Chemistry",
        implementation="omfml_ase.calculator.OMFMLCalculator",
    )
}
