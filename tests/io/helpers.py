"""Input files for the reader tests."""

from collections import Counter

import numpy as np
from ase.units import GPa

from tests.helpers import REPOSITORY_ROOT

CASES_DIRECTORY = REPOSITORY_ROOT / "tests" / "cases"
POTCAR_TITLES = {"Cu": "PAW_PBE Cu 22Jun2005", "Xe": "PAW_PBE Xe 07Sep2000", "O": "PAW_PBE O 08Apr2002"}
DEFAULT_TAGS = {"ENCUT": 520.0, "NELM": 60, "NSW": 0, "IBRION": -1, "ISIF": 3, "EDIFFG": 1e-3, "PSTRESS": 0.0}
DEFAULT_TAGS |= {"GGA": "--", "LHFCALC": False, "AEXX": 0.0, "LASPH": False, "LDAU": False}


def _format_varray(name, rows):
    return f'<varray name="{name}" >' + "".join(f"<v>{' '.join(map(str, row))}</v>" for row in rows) + "</varray>"


def _format_energy(energy):
    names = ("e_fr_energy", "e_wo_entrp", "e_0_energy")
    return "<energy>" + "".join(f'<i name="{name}">{energy:.8f}</i>' for name in names) + "</energy>"


def _format_value(value):
    return " ".join(map(str, value)) if isinstance(value, list) else "FT"[value] if isinstance(value, bool) else value


def _format_xml_tags(tags):
    elements = []
    for tag, value in tags.items():
        element, scalar = ("v", value[0]) if isinstance(value, list) else ("i", value)
        attribute = {bool: 'type="logical"', int: 'type="int"', str: 'type="string"', float: ""}[type(scalar)]
        elements.append(f'<{element} {attribute} name="{tag}"> {_format_value(value)}</{element}>')
    return "\n".join(elements)


def format_vasprun(atoms, energies, *, force=0.0, scf_step_count=3, **incar):
    """Return a vasprun.xml in the layout of VASP 5.3 to 6.4, with one ionic step for each of `energies`, in eV.

    As in those files, <incar> holds only the user's tags, <parameters> names the cutoff ENMAX and lacks METAGGA and
    IVDW, the energy of an ionic step includes PV, and xenon is written as "X". `force` is in eV/Å.
    """
    parameters = {tag: incar.get(tag, default) for tag, default in DEFAULT_TAGS.items()}
    parameters["ENMAX"] = parameters.pop("ENCUT")
    basis, positions = _format_varray("basis", atoms.cell), _format_varray("positions", atoms.get_scaled_positions())
    structure = f"<crystal>{basis}</crystal>{positions}"
    symbols = "".join(f"<rc><c>{symbol.replace('Xe', 'X ')}</c><c>1</c></rc>" for symbol in atoms.symbols)
    types = "".join(
        f"<rc><c>{count}</c><c>{symbol}</c><c>1</c><c>8</c><c> {POTCAR_TITLES[symbol]}  </c></rc>"
        for symbol, count in Counter(atoms.symbols).items()
    )
    steps = "".join(
        f"<calculation>{f'<scstep>{_format_energy(energy)}</scstep>' * scf_step_count}"
        f"<structure>{structure}</structure>{_format_varray('forces', [[force, 0, 0]] * len(atoms))}"
        f"{_format_varray('stress', parameters['PSTRESS'] * np.eye(3))}"
        f"{_format_energy(energy + parameters['PSTRESS'] / 10 * GPa * atoms.cell.volume)}</calculation>\n"
        for energy in np.atleast_1d(energies)
    )
    return f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<modeling>
<generator><i name="program" type="string">vasp </i><i name="version" type="string">6.4.2  </i></generator>
<incar>{_format_xml_tags(incar)}</incar>
<kpoints>{_format_varray("kpointlist", [[0, 0, 0]])}{_format_varray("weights", [[1]])}</kpoints>
<parameters><separator name="electronic" >{_format_xml_tags(parameters)}</separator></parameters>
<atominfo><array name="atoms" ><set>{symbols}</set></array><array name="atomtypes" ><set>{types}</set></array>
</atominfo>
<structure name="initialpos" >{structure}</structure>
{steps}<structure name="finalpos" >{structure}</structure>
</modeling>
"""


def format_outcar(atoms, energy, *, scf_step_count=3, final_message="", **incar):
    """Return an OUTCAR in the layout of VASP 6.3, with one ionic step of `energy` eV."""
    tags = {tag: _format_value(value) for tag, value in (DEFAULT_TAGS | incar).items()}
    counts = Counter(atoms.symbols)
    potcar_lines = "".join(f" POTCAR:    {POTCAR_TITLES[symbol]}    \n" for symbol in counts)
    echo = "".join(f"   {tag} = {tags[tag]}\n" for tag in incar)
    hubbard_lines = ""
    if incar.get("LDAU"):
        hubbard_lines = f""" LDA+U is selected, type is set to LDAUTYPE =  2
   angular momentum for each species LDAUL = {tags["LDAUL"]}
   U (eV)           for each species LDAUU = {"".join(f"{value:5.1f}" for value in incar["LDAUU"])}
   J (eV)           for each species LDAUJ = {"  0.0" * len(counts)}"""
    cell = "\n".join("".join(f"{value:13.9f}" for value in [*row, 0, 0, 0]) for row in atoms.cell)
    positions = "\n".join("".join(f"{value:13.5f}" for value in [*row, 0, 0, 0]) for row in atoms.positions)
    return f""" vasp.6.3.0 20Jan22 (build Feb 22 2022 12:35:36) complex

 executed on      LinuxIFC date 2022.03.23  10:46:21

 INCAR:
{echo}
{potcar_lines * 2}
   k-points           NKPTS =      1   k-points in BZ     NKDIM =      1   number of bands    NBANDS=     12
   ions per type =    {"  ".join(map(str, counts.values()))}
   ISPIN  =      1    spin polarized calculation?
   LASPH  =      {tags["LASPH"]}    aspherical Exc in radial PAW
   ENCUT  = {tags["ENCUT"]:6.1f} eV  38.22 Ry    6.18 a.u.  10.28 10.28 10.28*2*pi/ulx,y,z
   NELM   = {tags["NELM"]:6};   NELMIN=  2; NELMDL=  0     # of ELM steps
   GGA_COMPAT  = T    GGA compatible to vasp.4.4-vasp.4.6
   NSW    = {tags["NSW"]:6}    number of steps for IOM
   IBRION = {tags["IBRION"]:6}    ionic relax: 0-MD 1-quasi-New 2-CG
   PSTRESS={tags["PSTRESS"]:7.1f} pullay stress
{hubbard_lines}
   GGA     =    {tags["GGA"].upper()}    GGA type
   LHFCALC =     {tags["LHFCALC"]}    Hartree Fock is set to
   AEXX    =    {tags["AEXX"]:.4f} exact exchange contribution
 k-points in reciprocal lattice and weights: K-Points
   0.00000000  0.00000000  0.00000000       1.000

--------------------------------------- Iteration      1({scf_step_count:4})  ---------------------------------------
------------------------ aborting loop because EDIFF is reached ----------------------------------------
      direct lattice vectors                 reciprocal lattice vectors
{cell}

 POSITION                                       TOTAL-FORCE (eV/Angst)
 -----------------------------------------------------------------------------------
{positions}
 -----------------------------------------------------------------------------------

  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
  ---------------------------------------------------
  free  energy   TOTEN  = {energy:18.8f} eV

  energy  without entropy= {energy:17.8f}  energy(sigma->0) = {energy:17.8f}

 {final_message}

 General timing and accounting informations for this job:
"""


def format_espresso_output(*, cutoff_ry=30, functional="PBE", extra_lines=""):
    """Return the output of pw.x 6.6 for fcc Si with one atom. `extra_lines` follow the total energy of -11 Ry."""
    return f"""
     Program PWSCF v.6.6 starts on 10Feb2023 at 13:11: 1

     bravais-lattice index     =            0
     lattice parameter (alat)  =       5.0000  a.u.
     number of atoms/cell      =            1
     number of atomic types    =            1
     kinetic-energy cutoff     = {cutoff_ry:12.4f}  Ry
     charge density cutoff     =     240.0000  Ry
     Exchange-correlation= {functional}
                           (   1   4   3   4   0   0   0)

     celldm(1)=   5.000000  celldm(2)=   0.000000  celldm(3)=   0.000000
     crystal axes: (cart. coord. in units of alat)
               a(1) = (   0.000000   0.707107   0.707107 )
               a(2) = (   0.707107   0.000000   0.707107 )
               a(3) = (   0.707107   0.707107   0.000000 )

     PseudoPot. # 1 for Si read from file:
     ./pseudo/Si.pbe-n-rrkjus_psl.1.0.0.UPF
     MD5 check sum: 0b0bb1205258b0d07b9f9672cf965d36

     site n.     atom                  positions (alat units)
         1           Si  tau(   1) = (   0.0000000   0.0000000   0.0000000  )

!    total energy              =     -11.00000000 Ry
     convergence has been achieved in   7 iterations
{extra_lines}

   JOB DONE.
"""


def format_castep_output(*, cutoff_ev=300, task="single point energy", pressure_gpa=0, extra_lines=""):
    """Return the output of CASTEP 18 for simple cubic Si. `extra_lines` follow the final energy of -170 eV."""
    dispersion = "on" if "Dispersion" in extra_lines else "off"
    return f""" | Welcome to Academic Release CASTEP version 18.1 |
 ************************************ Title ************************************

 type of calculation                            : {task}
 using functional                               : Perdew Burke Ernzerhof
 DFT+D: Semi-empirical dispersion correction    : {dispersion}
 plane wave basis set cut-off                   : {cutoff_ev:10.4f}   eV
 *******************************************************************************
                                      Unit Cell
                           -------------------------------
        Real Lattice(A)                      Reciprocal Lattice(1/A)
     2.5000000     0.0000000     0.0000000        2.513274123   0.000000000   0.000000000
     0.0000000     2.5000000     0.0000000        0.000000000   2.513274123   0.000000000
     0.0000000     0.0000000     2.5000000        0.000000000   0.000000000   2.513274123

                                     Cell Contents
                           -------------------------------
                         Total number of ions in cell =    1

            x  Element    Atom        Fractional coordinates of atoms  x
            x            Number           u          v          w      x
            x----------------------------------------------------------x
            x  Si           1         0.000000   0.000000   0.000000   x
            xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx

                          Files used for pseudopotentials:
                                    Si 3|1.8|5|6|7|30:31:32

                           -------------------------------

                         External pressure/stress (GPa)
                          {pressure_gpa:.5f}   0.00000   0.00000
                                    {pressure_gpa:.5f}   0.00000
                                              {pressure_gpa:.5f}

SCF loop      Energy           Fermi           Energy gain       Timer   <-- SCF
Final energy =  -170.000000000     eV
{extra_lines}
Finalisation time   =      0.01 s
Total time          =     14.58 s
"""
